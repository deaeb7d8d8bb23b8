// The state of the view is kept in the URL's fragment, so that any view can be bookmarked or shared.

export const route = () => new URLSearchParams(location.hash.slice(1));

/** Returns the URL fragment with some keys changed. An empty value removes the key. */
export function link(changes, from = route()) {
  for (const [key, value] of Object.entries(changes)) {
    if (value) from.set(key, value);
    else from.delete(key);
  }
  return `#${from}`.replace(/^#fleet=(?=&|$)/, '#fleet');
}

export const runLink = (run, host) => link({ run, host }, new URLSearchParams());

/** Changes keys in the URL fragment without adding an entry to the browser's history. */
export function choose(changes) {
  if (link(changes) !== link({})) location.replace(link(changes));
}
