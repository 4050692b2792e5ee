// npm's oidc-provider on 127.0.0.1. Its settings come as one line of JSON on stdin, and it ends
// when stdin does. Its own development pages ask for a login, and take any password.
import { createServer } from "node:http";
import { createInterface } from "node:readline";

const lines = createInterface({ input: process.stdin }).on("close", () => process.exit());
const settings = JSON.parse(await new Promise((given) => lines.once("line", given)));
const { default: Provider } = await import(settings.library);

const provider = new Provider(settings.issuer, {
  clients: [settings.client],
  jwks: { keys: settings.keys },
  cookies: { keys: ["only for tests"] },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  scopes: ["openid", "offline_access", "tools"],
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...settings.people[sub] }) }),
  extraTokenClaims: (_, token) => (token.resourceServer ? settings.people[token.accountId] : {}),
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: () => ({ scope: "tools", accessTokenFormat: "jwt" }),
    },
  },
});

// Its pages would fetch a font from the internet.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});

let keyFetches = 0;
const handle = provider.callback();
createServer((request, response) => {
  if (request.url === "/key-fetches") return response.end(String(keyFetches));
  if (request.url === "/jwks") keyFetches += 1;
  handle(request, response);
}).listen(new URL(settings.issuer).port, "127.0.0.1", () => console.log("listening"));
