// What `edit` and `write` do to a file. pi's own versions rewrite bytes outside the match, and empty
// the file before they write. This runs inside pi, so the sandbox confines it as it does those.
import { isUtf8 } from "node:buffer";
import fs from "node:fs";
import { homedir } from "node:os";
import { dirname, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const { O_CREAT, O_NONBLOCK, O_RDONLY, O_RDWR } = fs.constants;

// The differences that a match overlooks, as patterns and their plain forms. It first tries without
// the loose ones. Unlike NFKC, none of them changes a meaning, as from 10⁶ to 106.
const EXACT = [[/\r\n?/, () => "\n"]];
const LOOSE = [
  [/(?<![ \t])[ \t]*(?:\r\n?|\n)/, () => "\n"],
  [/[\u2018-\u201b]/, () => "'"],
  [/[\u201c-\u201f]/, () => '"'],
  [/[\u2010-\u2015\u2212]/, () => "-"],
  [/[\xa0\u2000-\u200a\u202f\u205f\u3000]/, () => " "],
  [/\p{L}\p{M}+/u, (letter) => letter.normalize("NFC")],
];

/** Carry out a call of `edit` or `write`, and return its result. */
export function change(tool, input, cwd) {
  try {
    return { content: [{ type: "text", text: { edit, write }[tool](input, cwd) }], details: {}, isError: false };
  } catch ({ message, details = {} }) {
    const text = `Could not ${tool} ${input.path}: ${message}`;
    return { content: [{ type: "text", text }], details, isError: true };
  }
}

/** Whether the U+FFFD that `read` gave are the file's own, and stand for no other bytes. */
export async function isFileUtf8(path, cwd) {
  const decoder = new TextDecoder("utf-8", { fatal: true });
  try {
    const fd = openRegular(absolute(path, cwd), O_RDONLY);
    for await (const chunk of fs.createReadStream("", { fd })) decoder.decode(chunk, { stream: true });
    decoder.decode();
    return true;
  } catch {
    return false;
  }
}

// The guard on instructions and a trial's bounds rely on `tool_path` in Python giving the same.
function absolute(path, cwd) {
  return resolve(cwd, path.startsWith("file://") ? fileURLToPath(path) : path.replace(/^~(?=\/|$)/, homedir));
}

function write({ path, content }, cwd) {
  const file = absolute(path, cwd);
  fs.mkdirSync(dirname(file), { recursive: true });
  const isNew = !fs.existsSync(file);
  try {
    rewrite(file, O_CREAT, () => Buffer.from(content));
  } catch (error) {
    if (isNew && fs.existsSync(file)) fs.unlinkSync(fs.realpathSync(file));
    throw error;
  }
  return `Successfully wrote to ${path}`;
}

function edit({ path, edits }, cwd) {
  rewrite(absolute(path, cwd), 0, (old) => {
    // UTF-16 without a byte order mark can pass for UTF-8.
    if (!isUtf8(old) || old.subarray(0, 2).includes(0)) {
      throw Object.assign(new Error("that would damage its other text."), { details: { notUtf8: true } });
    }
    return Buffer.from(edited(old.toString(), edits));
  });
  return `Successfully replaced ${edits.length} block(s) in ${path}.`;
}

function edited(text, edits) {
  const forms = new Map();
  const formOf = (rules) => forms.get(rules) ?? forms.set(rules, plain(text, rules)).get(rules);
  const matches = edits.map(({ oldText, newText }, index) => {
    const name = edits.length > 1 ? `edits[${index}].oldText` : "oldText";
    if (!oldText) throw new Error(`${name} is empty.`);
    for (const rules of [EXACT, LOOSE]) {
      const [form, wanted] = [formOf(rules), plain(oldText, rules).text];
      const at = form.text.indexOf(wanted);
      if (at < 0) continue;
      if (form.text.includes(wanted, at + 1)) throw new Error(`${name} occurs more than once. Add the text around it.`);
      const [start, end] = [at, at + wanted.length].map(form.original);
      // A match may not split an emoji, or a letter and its accents.
      if (wanted.isWellFormed() && plain(text.slice(start, end), rules).text === wanted) return { name, start, end, newText };
    }
    throw new Error(`${name} is not in the file. Read it, and copy the text exactly, with its whitespace.`);
  });
  let [result, done] = ["", 0];
  for (const { name, start, end, newText } of matches.sort((a, b) => a.start - b.start)) {
    if (start < done) throw new Error(`${name} overlaps another edit. Merge the two.`);
    const [ending] = /\r\n?|\n/.exec(text.slice(start)) ?? /\r\n?|\n/.exec(text) ?? ["\n"];
    result += text.slice(done, start) + newText.replace(/\r\n?|\n/g, ending);
    done = end;
  }
  result += text.slice(done);
  if (result === text) throw new Error("the edits change nothing.");
  return result;
}

/** A text in its plain form, and a function from an offset in that to one in the original. */
function plain(text, rules) {
  const pattern = new RegExp(rules.map(([{ source }]) => `(${source})`).join("|"), "gu");
  // Where each replacement of another length ends, and how much has been dropped up to there.
  const [ends, dropped] = [[0], [0]];
  const replace = (found, ...groups) => {
    const form = rules[groups.indexOf(found)][1](found);
    if (form.length !== found.length) {
      ends.push(groups[rules.length] - dropped.at(-1) + form.length);
      dropped.push(dropped.at(-1) + found.length - form.length);
    }
    return form;
  };
  const original = (offset) => offset + dropped[ends.findLastIndex((end) => end <= offset)];
  return { text: text.replace(pattern, replace), original };
}

/**
 * Give a file the bytes that `next` makes of its old ones. Writing in place keeps its owner, mode and
 * links. No step waits, so two calls cannot interleave.
 */
function rewrite(file, flags, next) {
  const fd = openRegular(file, O_RDWR | flags);
  const put = (data, from, to) => {
    while (from < to) from += fs.writeSync(fd, data, from, to - from, from);
  };
  try {
    const old = fs.readFileSync(fd);
    const data = next(old);
    const shared = Math.min(old.length, data.length);
    let overwritten = 0;
    try {
      // The part that needs room comes first, so that a full disk stops us before any old byte is gone.
      put(data, shared, data.length);
      put(data, 0, (overwritten = shared));
      fs.ftruncateSync(fd, data.length);
    } catch (error) {
      try {
        fs.ftruncateSync(fd, old.length);
        put(old, 0, overwritten);
      } catch {
        // On a file system that copies on write, overwriting needs room too.
        if (overwritten) throw new Error(`${error.message}. The file may be partly changed, so check it.`);
      }
      throw new Error(`${error.message}. Nothing was changed.`);
    }
  } finally {
    fs.closeSync(fd);
  }
}

function openRegular(file, flags) {
  const fd = fs.openSync(file, flags | O_NONBLOCK);
  if (fs.fstatSync(fd).isFile()) return fd;
  fs.closeSync(fd);
  throw new Error("it is not a regular file.");
}
