// Formats numbers, times and names for display.

/** Replaces control characters with spaces, because they could hide text or change its reading order. */
export const printable = (text) => text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, ' ');

/** Turns a code such as no_slot into words. */
export const spaced = (code) => code.replaceAll('_', ' ');

const numbers = new Intl.NumberFormat('en');
export const number = (n) => numbers.format(n);
export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export function duration(ms) {
  const s = Math.max(0, Math.round(ms / 1000)); // as in the terminal
  const pair = (large, unit, small, smallUnit) => `${large}${unit}${small ? ` ${small}${smallUnit}` : ''}`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return pair(Math.floor(s / 60), 'm', s % 60, 's');
  if (s < 86400) return pair(Math.floor(s / 3600), 'h', Math.floor(s / 60) % 60, 'm');
  return pair(Math.floor(s / 86400), 'd', Math.floor(s / 3600) % 24, 'h');
}

const times = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });
const dates = new Intl.DateTimeFormat('en-GB', {
  day: 'numeric', month: 'short', hour: '2-digit', minute: '2-digit', timeZoneName: 'short',
});
export const timeOfDay = (time) => times.format(new Date(time));
export const dateAndTime = (time) => dates.format(new Date(time));

/** Returns the domain that all the names end in, with its leading dot, or '' if they have none in common. */
export function commonDomain(names) {
  const domain = /\.[a-z].*/i.exec(names[0] ?? '')?.[0] ?? '';
  return names.length > 1 && names.every((name) => name.endsWith(domain)) ? domain : '';
}

/** Removes a domain from the end of a host's name, which may be undefined. */
export const shorten = (name, domain) => (domain && name?.endsWith(domain) ? name.slice(0, -domain.length) : name);

/** Returns the median of some numbers, which is NaN if there are none. */
export function median(values) {
  const sorted = Float64Array.from(values).sort();
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** Returns the status to show for a report or a why. In each of these cases the run's own status stays "running". */
export const shownStatus = ({ status, interrupted, paused, approvals }) =>
  (interrupted && 'interrupted') || (paused && 'paused') || (approvals && 'needs_approval') || status;
