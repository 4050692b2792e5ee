// Submits, finds and calls a tool with an official TypeScript client, and prints what it saw.
const [major, url] = process.argv.slice(2);

const { Client, StreamableHTTPClientTransport } =
  major === "2"
    ? await import("@modelcontextprotocol/client")
    : {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      };

const transport = new StreamableHTTPClientTransport(new URL("/mcp", url), {
  requestInit: { headers: { Authorization: `Bearer ${process.env.TOOLCELL_TOKEN}` } },
});
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
await client.connect(transport);

const call = async (name, args) =>
  (await client.callTool({ name, arguments: args })).structuredContent;

const source = `
def count_words(text: str) -> tuple[int, list[str]]:
    """Count the words of a text."""
    return len(text.split()), text.split()
`;
await call("toolcell", { action: "submit", name: "count_words", source });
const { tools: matches } = await call("toolcell", { action: "search", query: "counting" });
const { tools } = await client.listTools();

console.log(
  JSON.stringify({
    revision: transport.protocolVersion,
    listed: tools.map((tool) => tool.name),
    result: (await call(matches[0].name, { text: "a b" })).result,
    refusal: (await call(matches[0].name, { text: 5 })).error.code,
    odd: (await call("odd", {})).result,
  }),
);
await client.close();
