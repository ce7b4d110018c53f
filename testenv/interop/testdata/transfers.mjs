// The transfers that Node and Chromium both run. The Go type recordApp is their server.

const stepIntervalMs = 40;
const sleep = () => new Promise(resolve => setTimeout(resolve, stepIntervalMs));

// Returns the same text as the Go function formatRecords.
function formatRecords(id, start, count) {
  let records = "";
  for (let index = start; index < start + count; index++) {
    const hash = Math.imul(index, 2654435761) >>> 0;
    records += `data: ${id} ${String(index).padStart(8, "0")} ${hash.toString(16).padStart(8, "0")}\n\n`;
  }
  return records;
}

function expectEqual(label, actual, expected) {
  if (actual !== expected) {
    throw new Error(`${label} is ${JSON.stringify(actual).slice(0, 400)}, expected ${JSON.stringify(expected).slice(0, 400)}`);
  }
}

// Runs the transfers of one connection. The transport has these members:
//
//   request(path, {body, encoding}) resolves to {status, encoding, chunks}. body is a string or an
//     async iterable of strings, and chunks is an async iterable of decoded text.
//   openEvents(path), which is optional, returns an async iterable of events as text.
//   saveFile(path), which is optional, starts a download to a file.
class Client {
  #transport;
  #counts = {};
  #pacer = {fraction: 0, isFinished: false};

  constructor(transport) {
    this.#transport = transport;
  }

  async post(path, body) {
    const response = await this.#transport.request(path, {body});
    const text = (await Array.fromAsync(response.chunks)).join("");
    expectEqual(`the status of ${JSON.stringify(text.slice(0, 400))}`, response.status, 200);
    return text;
  }

  async reportProgress() {
    while (!this.#pacer.isFinished) {
      await sleep();
      this.#pacer = JSON.parse(await this.post("/http1/progress", JSON.stringify(this.#counts)));
    }
  }

  // Verifies that chunks has exactly the records of the transfer. It reads record number index only
  // when mayRead(index) is true.
  async #verifyRecords({id, recordCount}, chunks, mayRead = () => true) {
    const recordSize = formatRecords(id, 0, 1).length;
    let index = 0;
    let text = "";
    for await (const chunk of chunks) {
      for (text += chunk; text.length >= recordSize; text = text.slice(recordSize)) {
        while (!mayRead(index)) await sleep();
        expectEqual("a record", text.slice(0, recordSize), formatRecords(id, index, 1));
        this.#counts[id] = ++index;
      }
    }
    expectEqual("the record count", index, recordCount);
    expectEqual("the text after the last record", text, "");
  }

  async download(transfer, mayRead) {
    const response = await this.#transport.request(transfer.path, {encoding: transfer.encoding});
    expectEqual("the status", response.status, 200);
    expectEqual("the encoding", response.encoding ?? "", transfer.encoding);
    await this.#verifyRecords(transfer, response.chunks, mayRead);
  }

  blockedDownload(transfer) {
    return this.download(transfer, index => this.#pacer.isFinished || index < (transfer.recordCount * this.#pacer.fraction) / 5);
  }

  async savedDownload({path}) {
    this.#transport.saveFile(path);
  }

  events(transfer) {
    const events = this.#transport.openEvents?.(transfer.path);
    return events ? this.#verifyRecords(transfer, events) : this.download(transfer);
  }

  async upload({id, path}) {
    let recordCount = 0;
    const isFinished = () => this.#pacer.isFinished;
    async function* generateBody() {
      for (; !isFinished(); await sleep()) yield formatRecords(id, recordCount++, 1);
    }
    expectEqual("the response", await this.post(path, generateBody()), `${recordCount} records`);
  }

  async blockedUpload({id, path, recordCount}) {
    expectEqual("the response", await this.post(path, formatRecords(id, 0, recordCount)), `${recordCount} records`);
  }

  async echo({id, path, recordCount}) {
    for (let index = 1; !this.#pacer.isFinished; index++) {
      const body = formatRecords(`${id}/${index}`, 0, recordCount);
      expectEqual("the response", await this.post(`${path}/${index}`, body), body);
      this.#counts[id] = index;
    }
  }
}

// Runs the transfers until the pacer is finished or one fails, and sends the result to the server.
// config is the Go type scriptConfig.
export async function runTransfers(config, transport) {
  const client = new Client(transport);
  const transfers = config.transfers.map(transfer =>
    client[transfer.kind](transfer).catch(error => {
      throw new Error(`${transfer.id}: ${error}`);
    }),
  );
  const result = await Promise.all([client.reportProgress(), ...transfers]).then(() => "passed", String);
  console.log(config.name, result);
  await client.post(`/http1/result?id=${config.name}`, result);
}
