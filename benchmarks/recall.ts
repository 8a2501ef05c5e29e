// The part of recall.py that runs under Bun, in a project: index its chat, then time each search.

import { statSync } from "node:fs";
import { resolve } from "node:path";

const { caller, questions } = await Bun.stdin.json();
const companion = await import(resolve(".mercury/extensions/agent-entry/recall.ts"));
const ctx = {
  config: { dataDir: ".mercury", dbPath: ".mercury/state.db" },
  log: { warn: console.error },
  hasCallerPermission: () => false,
  db: { listRoles: () => [] },
};

function summary(times: number[]): string {
  times.sort((a, b) => a - b);
  const at = (share: number) => times[Math.floor(share * (times.length - 1))].toFixed(1);
  return `median ${at(0.5)} ms, 95th percentile ${at(0.95)} ms, longest ${at(1)} ms`;
}

function processorMs(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

const began = processorMs();
const pauses: number[] = [];
let last = began;
const timer = setInterval(() => {
  pauses.push(processorMs() - last);
  last = processorMs();
}, 1);
await companion.maintainIndexes(ctx);
clearInterval(timer);
const megabytes = statSync(".mercury/agent-entry/recall/main.db").size / 1e6;
const seconds = (last - began) / 1000;
console.log(`Indexing: ${seconds.toFixed(1)} s of processor time, ${megabytes.toFixed(0)} MB`);
console.log(`The host's pauses meanwhile, in processor time: ${summary(pauses)}`);

const times: number[] = [];
const processor: number[] = [];
let found = 0;
for (const prompt of questions) {
  const [started, used] = [performance.now(), processorMs()];
  const env = await companion.recalledMessages({ spaceId: "main", callerId: caller, prompt }, ctx);
  times.push(performance.now() - started);
  processor.push(processorMs() - used);
  found += Number("RECALLED_MESSAGES" in env);
}
console.log(`${questions.length} searches, of which ${found} found something: ${summary(times)}`);
console.log(`Their processor time: ${summary(processor)}`);
