// The TypeScript SDK's client: node client.js URL TOKEN VERSION [tasks]
// Each line of input is a call, and each line of output is what came of it. Its user says yes.
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";

const [url, token, version, withTasks] = process.argv.slice(2);
const tasks = new TasksClientExtension();
const client = new Client(
  { name: "tests", version: "1" },
  {
    capabilities: { elicitation: {} },
    extensions: withTasks ? [tasks] : [],
    versionNegotiation: { mode: version === "2025-11-25" ? "legacy" : "auto" },
  },
);
const asked = [];
client.setRequestHandler("elicitation/create", ({ params }) => {
  asked.push(params.message);
  return { action: "accept", content: {} };
});
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
await client.listTools();

let taskId;

// A call that became a task is followed, and not made again.
async function throughTasks(call) {
  if (taskId) return (await tasks.waitFor(taskId, { pollIntervalMs: 20 })).result;
  const outcome = await tasks.callTool(call);
  if (outcome.kind === "result") return outcome.result;
  taskId = outcome.task.taskId;
  return { content: [{ text: outcome.task.statusMessage }] };
}

for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  const result = await (withTasks ? throughTasks(call) : client.callTool(call));
  const text = result.content.map((block) => block.text).join("\n");
  const agreed = client.getNegotiatedProtocolVersion();
  console.log(JSON.stringify({ text, asked: asked.splice(0), version: agreed, taskId }));
}
await client.close();
