// Helpers that build and update elements; no other file creates elements. A string always becomes a text node, so text
// from a backend is never parsed as HTML.

import { number, printable, spaced } from './text.js';

const svgTags = new Set(['svg', 'path']);
let textOnly = false; // true while textOf runs

/**
 * Creates an element. The tag may include classes, as in 'span.note'. If the first child is a plain object, it holds
 * the attributes. Children that are false, null, undefined or '' are skipped.
 */
export function h(tag, ...children) {
  if (textOnly) return ` ${text(children)} `;
  const [name, ...classes] = tag.split('.');
  const element = svgTags.has(name)
    ? document.createElementNS('http://www.w3.org/2000/svg', name)
    : document.createElement(name);
  if (classes.length) element.setAttribute('class', classes.join(' '));
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (present(value)) set(element, key, value);
    }
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Returns the text of the element that draw() would build, including the labels of its icons. It builds no elements,
 * which makes it fast enough to search 10,000 rows. So draw must only pass the results of h on, and not look into them.
 */
export function textOf(draw) {
  textOnly = true;
  try {
    return draw();
  } finally {
    textOnly = false;
  }
}

function text(child) {
  if (typeof child === 'string') return child;
  if (Array.isArray(child)) return child.reduce((all, part) => all + text(part), '');
  return typeof child === 'number' ? String(child) : child?.['aria-label'] ?? '';
}

const present = (value) => value !== false && value !== null && value !== undefined;
const nodes = (children) => children.flat(Infinity).filter((child) => present(child) && child !== '')
  .map((child) => (typeof child === 'string' ? printable(child) : child));

function set(element, key, value) {
  if (key === 'style') element.style.cssText = value; // the Content-Security-Policy forbids the style attribute
  else element.setAttribute(key, key === 'title' || key === 'aria-label' ? printable(String(value)) : value);
}

/** Replaces an element's children. It changes only the nodes that differ, so that focus and selection survive. */
export function patch(element, ...children) {
  const fresh = nodes(children).map((child) => (child instanceof Node ? child : new Text(child)));
  fresh.forEach((node, i) => (element.childNodes[i] ? renew(element.childNodes[i], node) : element.append(node)));
  while (element.childNodes.length > fresh.length) element.lastChild.remove();
}

/** Fills a section, or hides it if there is no content. */
export function fill(section, content) {
  section.hidden = !content;
  patch(section, content);
}

/** Updates a node in the document to match a newly built node. */
export function renew(old, node) {
  if (old.isEqualNode(node)) return;
  if (old.nodeName !== node.nodeName) old.replaceWith(node);
  else if (old instanceof Text) old.data = node.data;
  else {
    for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) set(old, name, value);
    patch(old, [...node.childNodes]);
  }
}

// Each status has its own icon shape, so that colour is never the only way to tell two statuses apart.
const shapes = {
  succeeded: 'M3.5 8.5l3 3 6-7',
  failed: 'M4 4l8 8M12 4l-8 8',
  degraded: 'M8 2.5l6 10.5H2zM8 7v2.5',
  running: 'M5.5 4l6.5 4-6.5 4z',
  stopping: 'M6 4v8M10 4v8',
  paused: 'M8 1.5a6.5 6.5 0 100 13 6.5 6.5 0 000-13M6.4 5.7v4.6M9.6 5.7v4.6',
  interrupted: 'M1.5 8H6M10 8h4.5M6 4.5v7M10 4.5v7',
  cancelled: 'M4.5 4.5h7v7h-7z',
  set_aside: 'M8 2.5a5.5 5.5 0 100 11 5.5 5.5 0 000-11M4.2 11.8l7.6-7.6',
  pending: 'M8 5.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5',
  skipped: 'M4 5l3 3-3 3M9 5l3 3-3 3',
  ignored: 'M4.5 8h7',
  down: 'M8 2v6M4.8 4.4a5.2 5.2 0 106.4 0',
  rolled_back: 'M6 3L3 6l3 3M3 6h6.5a3.5 3.5 0 010 7H7',
  entered: 'M2 8h8M7 5l3 3-3 3M13.5 3v10',
  left: 'M2.5 3v10M6 8h8M11 5l3 3-3 3',
  gate: 'M4 7.5h8V13H4zM5.8 7.5V5.2a2.2 2.2 0 014.4 0v2.3',
  would_change: 'M2.5 9c2-4.5 3.5-3 5.5-1s3.5 3.5 5.5-1',
  unchecked: 'M5.5 5.8a2.5 2.5 0 113.7 2.2C8.4 8.5 8 9 8 10M8 12.8v.2',
  needs_approval: 'M8 2.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5M3 13.5a5 4 0 0110 0',
  fold: 'M6 4l4 4-4 4',
};

export function icon(status, label = spaced(status)) {
  const meaning = label ? { role: 'img', 'aria-label': label } : { 'aria-hidden': true };
  return h(`svg.icon.${status}`, { viewBox: '0 0 16 16', ...meaning }, h('path', { d: shapes[status] ?? shapes.pending }));
}

export const badge = (status) => h(`span.badge.${status}`, icon(status, ''), spaced(status));

const statuses = ['succeeded', 'would_change', 'unchecked', 'failed', 'running', 'skipped', 'ignored', 'pending'];

/** Draws a stacked bar with one segment for each status. */
export function bar(counts) {
  const parts = statuses.filter((status) => counts[status] > 0);
  const label = parts.map((status) => `${number(counts[status])} ${spaced(status)}`).join(', ');
  return h('span.bar', { role: 'img', 'aria-label': label, title: label },
    parts.map((status) => h(`i.${status}`, { style: `flex-grow:${counts[status]}` })));
}
