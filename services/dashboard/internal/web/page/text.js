// Numbers, times and names as people read them.

/** Blanks the control characters, which could hide text or change the order in which it is read. */
export const printable = (text) => text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, ' ');

const numbers = new Intl.NumberFormat('en');
export const number = (n) => numbers.format(n);
export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export function duration(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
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

/** Returns a test for names and other text: every word of the filter must be in it, with * for anything. */
export function matcher(filter) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean).map((word) => word.split('*'));
  const holds = (text, parts) => {
    let at = 0;
    return parts.every((part) => (at = text.indexOf(part, at)) >= 0 && (at += part.length) >= 0);
  };
  return (describe) => {
    const text = words.length ? describe().toLowerCase() : '';
    return words.every((parts) => holds(text, parts));
  };
}

/** Returns the domain that all the names end in, with its leading dot, or '' if they have none in common. */
export function commonDomain(names) {
  const domain = /\.[a-z].*/i.exec(names[0] ?? '')?.[0] ?? '';
  return names.length > 1 && names.every((name) => name.endsWith(domain)) ? domain : '';
}

/** Leaves a domain out of the names in some text. */
export const shorten = (text, domain) => (domain ? text?.replaceAll(domain, '') : text);
