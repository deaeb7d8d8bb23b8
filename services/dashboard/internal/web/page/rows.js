// A virtualized table: only the visible rows are in the document. The whole table is a single stop for the Tab key.

import { h, patch, renew } from './dom.js';
import { memory, restoreScroll } from './place.js';
import { choose, route } from './route.js';

const overscan = 6; // extra rows drawn above and below the visible rows

const selectsText = (element) => !getSelection().isCollapsed && element.contains(getSelection().anchorNode);

export class Rows {
  #rows = [];
  #memory = memory(); // its `selected` is the key of the selected row
  #sideways = 0; // how far the head and the body are scrolled to the right
  #head = h('div.row.head', { role: 'row', 'aria-rowindex': 1, tabindex: -1 });
  #body = h('div.body', { role: 'rowgroup', tabindex: -1 });
  #empty = h('div', { role: 'presentation' });
  #visible = h('div', { role: 'presentation' });

  /** Each row has a key. draw(row) returns its element, and open(row) is called on Enter or a click. */
  constructor({ label, draw, open, signal }) {
    Object.assign(this, { drawRow: draw, open, signal });
    this.#body.append(this.#visible, this.#empty);
    this.element = h('div.rows', { role: 'grid', tabindex: 0, 'aria-label': label }, this.#head, this.#body);
    this.element.addEventListener('keydown', (event) => this.#press(event));
    this.element.addEventListener('focusin', () => this.element.focus({ preventScroll: true }));
    this.#body.addEventListener('click', ({ target }) => {
      const row = this.#rows[target.closest('.row')?.ariaRowIndex - 2];
      if (!row || selectsText(this.#body)) return;
      this.#memory.selected = row.key;
      this.#draw();
      open(row);
    });
    for (const type of ['scroll', 'resize']) addEventListener(type, () => this.#draw(), { signal, passive: true });
    // The head and the body scroll sideways separately, because the head could not be sticky inside a scrolling box.
    for (const [from, to] of [[this.#head, this.#body], [this.#body, this.#head]]) {
      from.addEventListener('scroll', () => {
        if (from.scrollLeft !== this.#sideways) to.scrollLeft = this.#sideways = from.scrollLeft;
      });
    }
  }

  show(head, rows, empty) {
    this.#rows = rows;
    patch(this.#empty, !rows.length && h('p.empty', empty));
    this.element.ariaRowCount = rows.length + 1;
    this.#body.style.height = `calc(${rows.length || 3} * var(--row))`;
    patch(this.#head, head);
    if (rows.length) restoreScroll();
    this.#draw(true);
  }

  /** Selects the next row that passes the test, wrapping around at the end of the table. */
  seek(test) {
    const from = this.#index() + 1;
    const ahead = this.#rows.slice(from).findIndex(test);
    const found = ahead >= 0 ? from + ahead : this.#rows.findIndex(test);
    if (found >= 0) this.#move(found);
  }

  get #rowHeight() {
    return parseFloat(getComputedStyle(this.element).getPropertyValue('--row'));
  }

  #index() {
    return this.#rows.findIndex((row) => row.key === this.#memory.selected);
  }

  /**
   * Adds the rows that have scrolled into view and removes those that have scrolled out. If changed is true, it also
   * redraws the rows that stay.
   */
  #draw(changed = false) {
    const rowHeight = this.#rowHeight;
    const top = Math.floor(-this.#body.getBoundingClientRect().top / rowHeight);
    const first = Math.max(0, top - overscan);
    const end = Math.min(this.#rows.length, Math.max(0, top) + Math.ceil(innerHeight / rowHeight) + overscan);
    // ariaRowIndex counts from 1 and includes the header, so the first data row has 2.
    const indexOf = (element) => element?.ariaRowIndex - 2;
    for (const element of [...this.#visible.children]) {
      if (indexOf(element) < first || indexOf(element) >= end) element.remove();
    }
    this.#visible.style.transform = `translateY(${first * rowHeight}px)`;
    this.element.removeAttribute('aria-activedescendant');
    for (let i = first; i < end; i++) {
      const existing = this.#visible.children[i - first];
      if (indexOf(existing) !== i) this.#visible.insertBefore(this.#row(i), existing ?? null);
      else if (changed) renew(existing, this.#row(i));
      const current = this.#rows[i].key === this.#memory.selected;
      this.#visible.children[i - first].ariaSelected = current || null;
      if (current) this.element.setAttribute('aria-activedescendant', `row-${i}`);
    }
  }

  #row(index) {
    const element = this.drawRow(this.#rows[index]);
    Object.assign(element, { id: `row-${index}`, role: 'row', ariaRowIndex: index + 2 });
    for (const cell of element.children) cell.role = 'gridcell';
    return element;
  }

  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.#rows.length) return;
    const at = this.#index();
    const page = Math.floor(innerHeight / this.#rowHeight) - 6;
    const to = {
      ArrowDown: at + 1, j: at + 1, ArrowUp: at - 1, k: at - 1,
      PageDown: at + page, PageUp: at - page, Home: 0, End: Infinity,
    }[event.key];
    const sideways = { ArrowLeft: -120, ArrowRight: 120 }[event.key];
    if (to !== undefined) this.#move(Math.max(0, Math.min(to, this.#rows.length - 1)));
    else if ((event.key === 'Enter' || event.key === ' ') && at >= 0) this.open(this.#rows[at]);
    else if (sideways) this.#body.scrollBy(sideways, 0);
    else return;
    event.preventDefault();
  }

  #move(to) {
    const row = this.#rows[to];
    this.#memory.selected = row.key;
    this.element.focus({ preventScroll: true });
    const rowHeight = this.#rowHeight;
    const y = this.#body.getBoundingClientRect().top + to * rowHeight;
    const margin = this.#head.offsetHeight + 3 * rowHeight; // keeps the row below the sticky headers
    scrollBy(0, Math.min(y - margin, 0) + Math.max(y + 2 * rowHeight - innerHeight, 0));
    this.#draw();
    if (row.host && route().has('host')) choose({ host: row.host }); // an open history panel follows the selection
  }
}

export const column = (name, attributes = {}) => h('span', { role: 'columnheader', ...attributes }, name);

export const hostColumn = (domain) => column(domain ? `Hosts in ${domain.slice(1)}` : 'Host', { title: domain.slice(1) });
