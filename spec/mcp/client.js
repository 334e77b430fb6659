// The official MCP client, connected to the command in its arguments. It writes what the handshake
// gave, then answers each line [method, params] of stdin with a line {result} or {error}.
const { createInterface } = require("node:readline");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main([command, ...args]) {
    const client = new Client({ name: "spec", version: "1" });
    client.onerror = (error) => {
        console.error(error);
        process.exit(1);
    };
    await client.connect(new StdioClientTransport({ command, args, env: process.env }));
    console.log(JSON.stringify({ server: client.getServerVersion(), capabilities: client.getServerCapabilities() }));
    for await (const line of createInterface({ input: process.stdin })) {
        const [method, params] = JSON.parse(line);
        const answer = await client[method](params).then((result) => ({ result }), ({ code }) => ({ error: code }));
        console.log(JSON.stringify(answer));
    }
    await client.close();
}

main(process.argv.slice(2));
