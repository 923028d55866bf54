// Helpers for a Purlin user data plugin. The host sends only valid JSON, so nothing here checks its syntax.

// @ts-ignore: AssemblyScript's decorator
@external("wasi_snapshot_preview1", "fd_read")
declare function fdRead(fd: u32, vectors: usize, count: u32, done: usize): u16;
// @ts-ignore: AssemblyScript's decorator
@external("wasi_snapshot_preview1", "fd_write")
declare function fdWrite(fd: u32, vectors: usize, count: u32, done: usize): u16;
// @ts-ignore: AssemblyScript's decorator
@external("wasi_snapshot_preview1", "proc_exit")
declare function exit(status: u32): void;

/** Json is any value. A missing one is empty. */
export class Json {
  /** The text of a string, or a number or boolean as written. */
  text: string = "";
  /** An object's keys, in order. */
  keys: string[] = [];
  /** An array's items, or an object's values. */
  items: Json[] = [];

  get(key: string): Json {
    const index = this.keys.indexOf(key);
    return index < 0 ? new Json() : this.items[index];
  }
}

class Parser {
  at: i32 = 0;
  constructor(private source: string) {}

  value(): Json {
    const value = new Json();
    const first = this.peek();
    if (first == '"') {
      value.text = this.string();
    } else if (first == "{" || first == "[") {
      for (this.at++; !"}]".includes(this.peek()); ) {
        if (first == "{") value.keys.push(this.string());
        value.items.push(this.value());
      }
      this.at++;
    } else {
      const start = this.at;
      while (!",}] \n".includes(this.source.charAt(this.at))) this.at++;
      const word = this.source.slice(start, this.at);
      if (word != "null") value.text = word;
    }
    return value;
  }

  /** Skips spaces and separators, and gives the character after them. */
  private peek(): string {
    while (" \t\r\n,:".includes(this.source.charAt(this.at))) this.at++;
    return this.source.charAt(this.at);
  }

  private string(): string {
    const units: i32[] = [];
    for (this.at++; this.source.charCodeAt(this.at) != 0x22; this.at++) {
      let unit = this.source.charCodeAt(this.at);
      if (unit == 0x5c) {
        const letter = this.source.charAt(++this.at);
        const known = "bfnrt".indexOf(letter);
        unit = known < 0 ? letter.charCodeAt(0) : "\b\f\n\r\t".charCodeAt(known);
        if (letter == "u") {
          unit = I32.parseInt(this.source.substr(this.at + 1, 4), 16);
          this.at += 4;
        }
      }
      units.push(unit);
    }
    this.at++;
    return String.fromCharCodes(units);
  }
}

/** Reads or writes a stretch of memory, and gives the number of bytes moved. */
function transfer(fd: u32, start: usize, length: usize): usize {
  const vector = memory.data(12);
  store<usize>(vector, start);
  store<usize>(vector, length, 4);
  const failure = fd == 0 ? fdRead(fd, vector, 1, vector + 8) : fdWrite(fd, vector, 1, vector + 8);
  if (failure != 0) exit(1);
  return load<usize>(vector, 8);
}

function write(fd: u32, text: string): void {
  const bytes = String.UTF8.encode(text);
  transfer(fd, changetype<usize>(bytes), bytes.byteLength);
}

export function readRequest(): Json {
  const limit: usize = 1 << 20; // The host sends no more.
  const buffer = heap.alloc(limit);
  let size: usize = 0;
  for (let read: usize = 1; read > 0; size += read) read = transfer(0, buffer + size, limit - size);
  const request = new Parser(String.UTF8.decodeUnsafe(buffer, size)).value();
  if (request.get("abi").text != "purlin.dev/userdata/v1") refuse("this plugin speaks purlin.dev/userdata/v1");
  return request;
}

/** Writes the response, and ends the run. */
export function respond(json: string): void {
  write(1, json);
  exit(0);
}

/** Answers with an error, which the NodeClass's status shows. */
export function refuse(reason: string): void {
  respond(`{"error": ${jsonQuote(reason)}}`);
}

/** Stands in for the abort that AssemblyScript would import from JavaScript. */
export function abort(message: string | null, file: string | null, line: u32, column: u32): void {
  write(2, `${file ? file : ""}:${line}:${column}: ${message ? message : "aborted"}\n`);
  exit(1);
}

export function jsonQuote(text: string): string {
  let quoted = text.replaceAll("\\", "\\\\").replaceAll('"', '\\"');
  for (let code = 0; code < 0x20; code++) {
    const control = String.fromCharCode(code);
    if (quoted.includes(control)) quoted = quoted.replaceAll(control, "\\u" + code.toString(16).padStart(4, "0"));
  }
  return '"' + quoted + '"';
}

/** Makes text one word of a shell script, whatever it holds. */
export function shellQuote(text: string): string {
  return "'" + text.replaceAll("'", "'\\''") + "'";
}

/**
 * Adds a document to Linux user data. The family, like cloud-init, flattens nested archives and
 * types each text/plain part by how it begins, so nothing needs parsing here.
 */
export function append(userData: string, document: string): string {
  let boundary = "plugin";
  while (userData.includes(boundary) || document.includes(boundary)) boundary += "x";
  const header = `MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="${boundary}"\n\n`;
  return header + part(boundary, userData) + part(boundary, document) + `--${boundary}--\n`;
}

function part(boundary: string, body: string): string {
  const isArchive = body.startsWith("MIME-Version:") || body.startsWith("Content-Type:");
  return body == "" ? "" : `--${boundary}\n${isArchive ? "" : "Content-Type: text/plain\n\n"}${body}\n`;
}
