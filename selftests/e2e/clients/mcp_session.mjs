// SPDX-License-Identifier: Apache-2.0
// Usage: URL CALLS. Makes each [tool, arguments] call with the official SDK; prints the results.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const transport = new StreamableHTTPClientTransport(new URL(process.argv[2]));
const client = new Client({ name: "selftest", version: "1" });
await client.connect(transport);

const results = [(await client.listTools()).tools.map((tool) => tool.name)];
for (const [name, args] of JSON.parse(process.argv[3]))
  results.push(await client.callTool({ name, arguments: args })
    .then((result) => result.content[0].text, (error) => error.code));

await transport.terminateSession();
await client.close();
console.log(JSON.stringify(results));
