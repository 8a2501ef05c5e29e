// Record what the host loaded, so that `agent-entry check` can tell what waits for a restart.

import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { join, resolve } from "node:path";
import { LOADED_NAMES, STARTUP_FILE } from "./constants";
import { names, once, writeJson, yamlFile } from "./settings";

const LOADED = new RegExp(LOADED_NAMES);

// The same files, under the same keys, as in agent_entry/cli/project/startup.py.
export const recordStartup = once((ctx) => {
  const paths: Record<string, string> = {
    ".env": ".env",
    ".env.local": ".env.local",
    "mercury.yaml": yamlFile() ?? "",
    profile: resolve(ctx.config.dataDir, "active-profile.json"),
  };
  const extensions = resolve(ctx.config.dataDir, "extensions");
  for (const name of names(extensions).filter(isSearched)) {
    const folder = join(extensions, name);
    if (!status(folder)?.isDirectory()) continue;
    for (const path of filesIn(folder)) paths[`extensions/${name}/${path}`] = join(folder, path);
  }
  const present = Object.entries(paths).filter(([, path]) => status(path)?.isFile());
  const files = Object.fromEntries(present.map(([key, path]) => [key, hash(path)]));
  writeJson(resolve(ctx.config.dataDir, STARTUP_FILE), { version: 1, at: Date.now(), files });
});

function filesIn(folder: string): string[] {
  return fs.readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
    if (!isSearched(entry.name)) return [];
    if (!entry.isDirectory()) return LOADED.test(entry.name) ? [entry.name] : [];
    return filesIn(join(folder, entry.name)).map((path) => `${entry.name}/${path}`);
  });
}

function isSearched(name: string): boolean {
  return !name.startsWith(".") && name !== "node_modules";
}

function status(path: string): fs.Stats | undefined {
  return fs.existsSync(path) ? fs.statSync(path) : undefined;
}

function hash(path: string): string {
  return createHash("sha256").update(fs.readFileSync(path)).digest("hex");
}
