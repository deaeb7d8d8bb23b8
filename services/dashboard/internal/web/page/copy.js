// Copies a command to the clipboard, and says whether that worked.

import { icon, patch } from './dom.js';

const noticeTime = 4000;
const notice = document.getElementById('notice');
let timer;

/** Copies an element's text. The text is also selected, so that the user can copy it by hand. */
export async function copy(element) {
  getSelection().selectAllChildren(element);
  let copied = true;
  try {
    await navigator.clipboard.writeText(element.textContent);
  } catch {
    copied = document.execCommand('copy'); // over plain HTTP there is no navigator.clipboard
  }
  patch(notice, icon(copied ? 'succeeded' : 'failed', ''),
    copied ? 'Copied' : 'The browser refused to copy. The command is selected, so you can copy it yourself.');
  clearTimeout(timer);
  timer = setTimeout(() => patch(notice), noticeTime);
}
