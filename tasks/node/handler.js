// Serves a task from Node.js to the peers of this machine, then runs it with Start.
//
//   npm install && p2pmr credentials export pem
//   node handler.js pem PEER_ADDRESS...
//
// The peers keep the task for as long as this program runs.

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const contract = path.join(__dirname, "../../protos/mapreduce.proto");
const { mapreduce } = grpc.loadPackageDefinition(loader.loadSync(contract, { keepCase: true, defaults: true }));

// The map is ours. The reduce is that of the built-in `list`, which joins lists.
function map({ request: { context } }, reply) {
  const greeting = JSON.parse(context.map_arg_json) ?? "hello";
  reply(null, { value_json: JSON.stringify([`${greeting} from ${context.peer_name}`]) });
}

async function main([pem, ...addresses]) {
  // A socket in a folder of our own, so that other users of the machine cannot call it.
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "p2pmr-handler-"));
  process.on("exit", () => fs.rmSync(folder, { recursive: true }));
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit());
  const address = `unix:${folder}/socket`;
  const server = new grpc.Server();
  server.addService(mapreduce.TaskHandler.service, { Map: map });
  await promisify(server.bindAsync).call(server, address, grpc.ServerCredentials.createInsecure());

  const files = ["ca.pem", "client.key", "client.pem"].map((name) => fs.readFileSync(path.join(pem, name)));
  const options = { "grpc.ssl_target_name_override": "p2pmr", "grpc.enable_http_proxy": 0 };
  const peers = addresses.map((at) => new mapreduce.MapReduce(at, grpc.credentials.createSsl(...files), options));
  const call = (peer, method, request) => promisify(peer[method]).call(peer, request);

  for (const peer of peers) await call(peer, "AddHandler", { task_name: "greet", address, reduce_from: "list" });
  const answer = await call(peers[0], "Start", { task_name: "greet", map_arg_json: '"hi"' });
  console.log(JSON.stringify({ complete: answer.complete, value: JSON.parse(answer.value_json) }));
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exit(1);
});
