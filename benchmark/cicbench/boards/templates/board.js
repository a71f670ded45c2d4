const one = selector => document.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// The address holds what a reader has chosen, so that it outlasts a reload and can be shared.
const query = new URLSearchParams(location.search);

function keep(name, values) {
  query.delete(name);
  values.forEach(value => query.append(name, value));
  history.replaceState(null, "", `?${query}${location.hash}`);
}

function sort(heading, direction) {
  const table = heading.closest("table"), body = table.tBodies[0], sign = direction === "descending" ? -1 : 1;
  const text = row => row.cells[heading.cellIndex].firstChild?.textContent ?? "";
  const number = row => parseFloat(text(row));
  // A cell with no number goes last in both directions.
  const byNumber = (a, b) => isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b)) || 0;
  const byText = (a, b) => sign * text(a).localeCompare(text(b));
  body.append(...[...body.rows].sort(heading.matches(".number, .rank") ? byNumber : byText));
  all("th", table).forEach(other => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", direction);
}

all(".sortable").forEach((table, number) => {
  const [key, direction] = query.getAll(`sort${number}`);
  for (const heading of all("th", table)) {
    if (heading.dataset.key === key) sort(heading, direction);
    heading.onclick = () => {
      const now = heading.getAttribute("aria-sort");
      const descends = now ? now === "ascending" : heading.matches(".number:not([data-better=lower])");
      sort(heading, descends ? "descending" : "ascending");
      keep(`sort${number}`, [heading.dataset.key, heading.getAttribute("aria-sort")]);
    };
  }
});

// What is unfolded changes the page's height, so a reload needs it to find the same place.
const folds = all("details, .every input"), stateOf = fold => fold.matches("details") ? "open" : "checked";
folds.forEach((fold, number) => {
  fold[stateOf(fold)] = query.getAll("open").includes(`${number}`);
  fold.ontoggle = fold.onchange = () => keep("open", [...folds.keys()].filter(n => folds[n][stateOf(folds[n])]));
});

// The page holds its own copy of each file, so that it also works when it is passed on alone.
// A link's address is that of the file beside the page, and a click saves the copy.
const packed = JSON.parse(one("#packed").textContent);

async function addressOf(name, type) {
  const bytes = Uint8Array.from(atob(packed[name]), letter => letter.charCodeAt(0));
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return URL.createObjectURL(new Blob([await new Response(unpacked).blob()], { type }));
}

for (const link of all("a[download]")) {
  link.onclick = async event => {
    event.preventDefault();
    const href = await addressOf(link.download, "application/octet-stream");
    Object.assign(document.createElement("a"), { href, download: link.download }).click();
  };
}
all("img[data-file]").forEach(async plot => plot.src = await addressOf(plot.dataset.file, "image/svg+xml"));
