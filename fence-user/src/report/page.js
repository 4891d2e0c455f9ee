"use strict";
// A row stays when it contains every word in its table's filter.
for (const section of document.querySelectorAll("section")) {
  const input = section.querySelector("input");
  const count = section.querySelector("output");
  if (!input?.parentElement || !count) continue;
  /** @type {HTMLElement[]} */
  const rows = Array.from(section.querySelectorAll("tbody tr"));
  const texts = rows.map((row) => row.textContent.toLowerCase());
  const filter = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    let shown = 0;
    rows.forEach((row, index) => {
      const matches = words.every((word) => texts[index].includes(word));
      row.hidden = !matches;
      if (matches) shown += 1;
    });
    count.value = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  };
  input.addEventListener("input", filter);
  input.parentElement.hidden = false;
  filter();
}
