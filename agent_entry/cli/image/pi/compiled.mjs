// The entry point that Bun compiles. It does what pi's own `dist/bun/cli.js` does, but imports a
// plain module given with --extension itself: pi's loader would first run Babel over it.
import "./node_modules/@earendil-works/pi-coding-agent/dist/bun/runtime-setup.js";
import { setupCli } from "./node_modules/@earendil-works/pi-coding-agent/dist/cli/setup.js";
import { main } from "./node_modules/@earendil-works/pi-coding-agent/dist/main.js";

// Under Node this signal does not end pi either.
process.on("SIGUSR1", () => {});
setupCli();

// Choose a proxy as pi does on Node. Bun would heed ALL_PROXY, and send no HTTPS to HTTP_PROXY.
const { fetch } = globalThis;
globalThis.fetch = (input, init) => {
  const { http_proxy, HTTP_PROXY, https_proxy, HTTPS_PROXY } = process.env;
  const forHttps = `${input.url ?? input}`.startsWith("https:") && (https_proxy || HTTPS_PROXY);
  return fetch(input, { proxy: forHttps || http_proxy || HTTP_PROXY || false, ...init });
};

const args = process.argv.slice(2);
const at = args.findIndex((flag, index) => flag === "--extension" && /^\/.*\.mjs$/.test(args[index + 1]));
const extensionFactories = at < 0 ? [] : [(await import(args.splice(at, 2)[1])).default];
main(args, { extensionFactories });
