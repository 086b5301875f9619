// Each tab has its own token. The last one that worked is remembered for new tabs.

const KEY = "allotd.token";
const tabs = new BroadcastChannel(KEY);

if (!sessionStorage.getItem(KEY)) sessionStorage.setItem(KEY, localStorage.getItem(KEY) ?? "");

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (secret) => sessionStorage.setItem(KEY, secret.trim()),
  remember: () => localStorage.setItem(KEY, token.get()),
  /** In every tab that has it. */
  forget() {
    if (localStorage.getItem(KEY) === token.get()) localStorage.removeItem(KEY);
    tabs.postMessage(token.get());
    token.set("");
  },
  onForgotten(act) {
    tabs.onmessage = ({ data }) => data && data === token.get() && act();
  },
};
