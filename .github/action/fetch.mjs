// fetch.mjs URL FILE: downloads a file, for a container that has no curl.
import { readFile, writeFile } from "node:fs/promises";
import { setTimeout } from "node:timers/promises";

const [url, file] = process.argv.slice(2);

async function read(retriesLeft) {
  if (url.startsWith("file:")) return readFile(new URL(url));
  let response;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(120_000) });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return Buffer.from(await response.arrayBuffer());
  } catch (error) {
    if (retriesLeft === 0 || response?.status === 404) throw error;
    await setTimeout(1000);
    return read(retriesLeft - 1);
  }
}

try {
  await writeFile(file, await read(2));
} catch (error) {
  console.error(`${url}: ${error.cause?.message ?? error.message}`);
  process.exitCode = 1;
}
