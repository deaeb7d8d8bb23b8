// What is shown is in the address after the #, so that it can be bookmarked or sent to a colleague.

export const route = () => new URLSearchParams(location.hash.slice(1));

/** Returns the address of this page with some keys changed. An empty value removes its key. */
export function link(changes, from = route()) {
  for (const [key, value] of Object.entries(changes)) {
    if (value) from.set(key, value);
    else from.delete(key);
  }
  return `#${from}`.replace(/^#fleet=(?=&|$)/, '#fleet');
}

export const runLink = (run, host) => link({ run, host }, new URLSearchParams());

/** Changes the address without a step in the browser's history. */
export const choose = (changes) => location.replace(link(changes));
