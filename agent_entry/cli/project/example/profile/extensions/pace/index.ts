// A skill for every space belongs to an extension. At each start, the host empties
// .mercury/global/skills and copies this one there, so edit it here.

export default function pace(mercury: { skill(folder: string): void }): void {
  mercury.skill("./skill");
}
