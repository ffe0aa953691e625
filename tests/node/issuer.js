// npm's oidc-provider on loopback, for the tests of signing in: node issuer.js PORT
// A test posts its settings to /control. The sign-in page is ours, since the package's loads a font.

import { createPrivateKey, sign } from "node:crypto";
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";

import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const issuer = `http://127.0.0.1:${port}`;
const settings = { asked: [] };
let provider, handle;

function build() {
  provider = new Provider(issuer, {
    jwks: { keys: settings.keys },
    cookies: { keys: ["for tests"] },
    clients: [
      { client_id: "desk", client_secret: "desk-secret", redirect_uris: settings.redirects, grant_types: ["authorization_code", "refresh_token"] },
      { client_id: "robot", client_secret: "robot-secret", redirect_uris: [], response_types: [], grant_types: ["client_credentials"] },
    ],
    scopes: ["openid", "offline_access", "quarterdeck", "quarterdeck:decide"],
    claims: { email: ["email", "email_verified"], profile: ["groups"] },
    conformIdTokenClaims: !settings.groupsInIdToken,
    pkce: { required: () => true },
    rotateRefreshToken: true,
    issueRefreshToken: () => settings.refreshes,
    ttl: { AccessToken: 600, ClientCredentials: 600, IdToken: 600, RefreshToken: 3600, Interaction: 600, Session: 3600, Grant: 3600 },
    findAccount: (_, sub) => settings.accounts[sub] && { accountId: sub, claims: () => ({ sub, ...settings.accounts[sub] }) },
    extraTokenClaims: (_, token) => settings.accounts[token.accountId],
    renderError: (ctx, out) => (ctx.body = out),
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        enabled: true,
        useGrantedResource: () => true,
        getResourceServerInfo: (_, audience) => ({ audience, scope: "quarterdeck quarterdeck:decide", accessTokenFormat: "jwt" }),
      },
    },
  });
  provider.use(async (ctx, next) => {
    await next();
    if (ctx.body?.id_token && settings.spoil) ctx.body.id_token = spoiled(ctx.body.id_token);
  });
  handle = provider.callback();
}

/** The ID token with some claims changed, and a signature that is still good. */
function spoiled(token) {
  const [header, body] = token.split(".");
  const claims = { ...JSON.parse(Buffer.from(body, "base64url")), ...settings.spoil };
  const signed = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
  const key = createPrivateKey({ key: settings.keys[0], format: "jwk" });
  return `${signed}.${sign("sha256", Buffer.from(signed), key).toString("base64url")}`;
}

async function signIn(request, response) {
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end('<form method="post"><label>Account <input name="account"></label><button>Go on</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("account");
  if (!settings.accounts[accountId]) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, params.scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

createServer(async (request, response) => {
  if (request.url === "/control") {
    const changes = await json(request);
    Object.assign(settings, changes);
    if (changes.keys) build();
    return response.end(JSON.stringify(settings.asked.splice(0)));
  }
  settings.asked.push(request.url);
  if ([true, request.url].includes(settings.down)) return request.socket.destroy();
  return request.url.startsWith("/interaction/") ? signIn(request, response) : handle(request, response);
}).listen(port, "127.0.0.1");
