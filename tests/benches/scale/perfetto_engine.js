// Loads a trace into the WebAssembly build of Perfetto's trace processor, which is what ui.perfetto.dev runs, for a
// machine without the native one. DIRECTORY is a release of that site, with engine_bundle.js and trace_processor.wasm.
// Usage: node perfetto_engine.js DIRECTORY TRACE
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const [directory, trace] = process.argv.slice(2);
const CHUNK_BYTES = 16 << 20;
// These are numbers of trace_processor.proto.
const [APPEND, FINALIZE, QUERY] = [1, 2, 3];
const [METHOD_FIELD, DATA_FIELD, QUERY_FIELD] = [2, 101, 103];

const varint = (number) => (number < 128 ? [number] : [(number % 128) | 128, ...varint(Math.floor(number / 128))]);
const field = (id, bytes) => Buffer.concat([Buffer.from([...varint(id * 8 + 2), ...varint(bytes.length)]), bytes]);

// The engine expects to be a web worker.
const worker = { location: { href: "http://localhost/" } };
class Request {
  open(_, url) {
    this.response = fs.readFileSync(path.join(directory, path.basename(url)));
  }
  send() {}
}
const globals = { self: worker, WorkerGlobalScope: {}, XMLHttpRequest: Request, process: undefined };
const engine = fs.readFileSync(path.join(directory, "engine_bundle.js"), "utf8");
vm.compileFunction(engine, Object.keys(globals))(...Object.values(globals));

setTimeout(() => {
  let reply = "";
  const port = { postMessage: (bytes) => (reply += Buffer.from(bytes).toString("latin1")) };
  worker.onmessage({ data: port });
  const call = (method, argument = Buffer.alloc(0)) =>
    port.onmessage({ data: field(1, Buffer.concat([Buffer.from([METHOD_FIELD * 8, method]), argument])) });

  const [file, chunk] = [fs.openSync(trace), Buffer.alloc(CHUNK_BYTES)];
  for (let length; (length = fs.readSync(file, chunk)) > 0; ) {
    call(APPEND, field(DATA_FIELD, chunk.subarray(0, length)));
  }
  call(FINALIZE);
  call(QUERY, field(QUERY_FIELD, field(1, Buffer.from("SELECT '<' || count(*) || '>' AS n FROM slice WHERE category = 'kernel'"))));
  const kernels = Number(reply.match(/<(\d+)>/)?.[1]);
  console.log(`${kernels} kernels`);
  process.exit(kernels > 0 ? 0 : 1);
});
