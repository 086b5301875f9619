// Signs in at the cluster's OpenID provider, by an authorization code with PKCE. The daemon redeems the code.

import { get, request } from "./api.js";

const KEY = "allotd.signing-in";

const encoded = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const random = () => encoded(crypto.getRandomValues(new Uint8Array(32)));

/** A provider that is down still counts, so that the button can say what is wrong. */
export const hasProvider = () => get("sign-in").then(Boolean, (error) => error.status === 503 && error.message.includes("provider"));

export async function leaveForProvider() {
  if (!crypto.subtle) throw new Error("signing in needs https");
  const { authorization_endpoint, client_id, scope } = await get("sign-in");
  const mine = { state: random(), nonce: random(), code_verifier: random(), redirect_uri: location.origin + location.pathname };
  sessionStorage.setItem(KEY, JSON.stringify({ ...mine, hash: location.hash }));
  const { code_verifier, ...shown } = mine;
  const code_challenge = encoded(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(code_verifier)));
  const address = new URL(authorization_endpoint);
  const query = { ...shown, response_type: "code", client_id, scope, code_challenge, code_challenge_method: "S256" };
  for (const [name, value] of Object.entries(query)) address.searchParams.set(name, value);
  location.assign(address);
}

export const isBackFromProvider = () => new URLSearchParams(location.search).has("state");

/** The token of a new session. */
export async function finishSigningIn() {
  const answer = new URLSearchParams(location.search);
  const { state, hash, ...proof } = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
  sessionStorage.removeItem(KEY);
  history.replaceState(null, "", location.pathname + (hash ?? ""));
  if (state !== answer.get("state")) throw new Error("that sign-in did not begin in this tab");
  if (!answer.has("code")) throw new Error(`the provider signed nobody in: ${answer.get("error_description") ?? answer.get("error")}`);
  const body = JSON.stringify({ ...proof, code: answer.get("code") });
  return (await (await request("sign-in", {}, { method: "POST", body })).json()).token;
}
