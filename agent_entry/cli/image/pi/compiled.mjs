// The entry point that Bun compiles. It does what pi's own `dist/bun/cli.js` does, but imports a
// plain module given with --extension itself: pi's loader would first run Babel over it.
import http2 from "node:http2";
import { PassThrough, pipeline } from "node:stream";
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

// When the end of an HTTP/2 reply arrives, Bun discards what is still unread, which can be all of
// Bedrock's answer. So the reply is copied as it comes, and its readers get the copy.
const { connect } = http2;
http2.connect = (...target) => {
  const session = connect(...target);
  const request = session.request.bind(session);
  session.request = (...head) => {
    const stream = request(...head);
    const copy = pipeline(stream, new PassThrough(), () => {});
    for (const reader of ["pipe", Symbol.asyncIterator]) stream[reader] = copy[reader].bind(copy);
    return Object.defineProperty(stream, "readableLength", { get: () => copy.readableLength });
  };
  return session;
};

const args = process.argv.slice(2);
const at = args.findIndex((flag, index) => flag === "--extension" && /^\/.*\.mjs$/.test(args[index + 1]));
const extensionFactories = at < 0 ? [] : [(await import(args.splice(at, 2)[1])).default];
main(args, { extensionFactories });
