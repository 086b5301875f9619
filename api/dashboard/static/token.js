// Each tab has its own token, and a new tab takes that of the tab that was last used.
// A tab that is away hears no message, so a sign-in lasts only while local storage still names it.

const KEY = "allotd.token";
const SIGN_IN = "allotd.sign-in";

/** The same in all tabs that have this token. It is a 32-bit FNV-1a hash, too short to tell the token. */
function signInKey(secret) {
  return `${SIGN_IN}.${[...secret].reduce((hash, letter) => Math.imul(hash ^ letter.codePointAt(0), 16777619), 2166136261) >>> 0}`;
}

export const token = {
  get() {
    const secret = sessionStorage.getItem(KEY);
    return secret && localStorage.getItem(signInKey(secret)) === (sessionStorage.getItem(SIGN_IN) ?? "") ? secret : "";
  },
  set(given) {
    const secret = given.trim();
    const id = localStorage.getItem(signInKey(secret)) ?? crypto.getRandomValues(new Uint32Array(2)).join();
    localStorage.setItem(signInKey(secret), id);
    sessionStorage.setItem(SIGN_IN, id);
    sessionStorage.setItem(KEY, secret);
  },
  remember: () => token.get() && localStorage.setItem(KEY, token.get()),
  /** In every tab that has it. */
  forget() {
    if (token.get()) {
      localStorage.removeItem(KEY);
      localStorage.removeItem(signInKey(token.get()));
    }
    sessionStorage.setItem(KEY, "");
  },
  onForgotten(act) {
    for (const event of ["storage", "pageshow"]) addEventListener(event, () => sessionStorage.getItem(KEY) && !token.get() && act());
  },
};

// Only a new tab has no entry. One that was signed out has an empty one.
if (sessionStorage.getItem(KEY) === null && localStorage.getItem(KEY)) token.set(localStorage.getItem(KEY));
