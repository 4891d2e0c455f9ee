// A JavaScript action that fetches a listed and an unlisted host.

import { get } from "node:http";
import process from "node:process";

for (const host of ["allowed.test", "secret-by-action.test"]) {
  const request = get(`http://${host}/`, (response) => response.pipe(process.stdout, { end: false }));
  request.on("error", () => process.stdout.write(`${host} refused\n`));
}
