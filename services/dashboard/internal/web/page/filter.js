// The filter of a table: its search box, and the rule for which rows match.

import { h, textOf } from './dom.js';
import { choose, route } from './route.js';

const nameCharacter = String.raw`[\p{L}\p{N}_-]`;

/** Returns the regular expression for one word of a filter. A word such as rack=r2 matches neither r20 nor r2.1. */
function pattern(word) {
  const source = word.split(/\*+/).map((part) => part.replace(/[\\^$.+?()[\]{}|]/g, '\\$&')).join('\\S*');
  if (!/.=./.test(word)) return new RegExp(source, 'iu');
  return new RegExp(`(?<!${nameCharacter}[./]?)${source}(?![./:]?${nameCharacter})`, 'iu');
}

/**
 * Returns a predicate that tells whether a row has every word of the URL's filter. It searches the text that draw(row)
 * shows, and the list of strings that unseen(row) returns, such as a host's labels.
 */
export function rowFilter(draw, unseen = () => []) {
  const patterns = (route().get('filter') ?? '').split(/\s+/).filter(Boolean).map(pattern);
  if (!patterns.length) return () => true;
  return (row) => {
    const text = `${textOf(() => draw(row))} ${unseen(row).join(' ')}`;
    return patterns.every((word) => word.test(text));
  };
}

/** Returns the search box for the URL's `filter` value. Enter and the down arrow move the focus to the table. */
export function filterBox(placeholder, rows) {
  const box = h('input', { type: 'search', placeholder, 'aria-label': placeholder, autocapitalize: 'off' });
  const followURL = () => {
    const filter = route().get('filter') ?? '';
    if (box.value !== filter) box.value = filter;
  };
  followURL();
  addEventListener('hashchange', followURL, { signal: rows.signal });
  box.addEventListener('input', () => choose({ filter: box.value }));
  box.addEventListener('keydown', (event) => {
    if (event.key !== 'Enter' && event.key !== 'ArrowDown') return;
    event.preventDefault();
    rows.seek((row) => !row.members);
  });
  return box;
}
