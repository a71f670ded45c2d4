const one = selector => document.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

for (const heading of all(".sortable th")) {
  heading.onclick = () => {
    const table = heading.closest("table"), body = table.tBodies[0];
    const text = row => row.cells[heading.cellIndex].firstChild?.textContent ?? "";
    const number = row => parseFloat(text(row));
    const descends = heading.ariaSort ? heading.ariaSort === "ascending" : heading.matches(".number:not([data-better=lower])");
    const sign = descends ? -1 : 1;
    // A cell with no number goes last in both directions.
    const byNumber = (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b)) || 0;
    const byText = (a, b) => sign * text(a).localeCompare(text(b));
    body.append(...[...body.rows].sort(heading.matches(".number, .rank") ? byNumber : byText));
    all("th", table).forEach(other => other.ariaSort = null);
    heading.ariaSort = descends ? "descending" : "ascending";
  };
}

// The page holds its own copy of each file, so that it can be passed on alone.
const packed = JSON.parse(one("#packed").textContent);

async function addressOf(name, type) {
  const bytes = Uint8Array.from(atob(packed[name]), letter => letter.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return URL.createObjectURL(new Blob([await new Response(unpacked).blob()], { type }));
}

all("a[download]").forEach(async link => link.href = await addressOf(link.download, "application/octet-stream"));
all("img[data-file]").forEach(async plot => {
  // Any smaller, and its text could not be read.
  plot.onload = () => plot.style.minWidth = `${0.8 * plot.naturalWidth}px`;
  plot.src = await addressOf(plot.dataset.file, "image/svg+xml");
});
