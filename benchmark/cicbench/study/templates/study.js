const one = selector => document.querySelector(selector);
const study = JSON.parse(one("#study").textContent), total = study.items.length;
const buttons = [...document.querySelectorAll(".caption")];
const DOUBLE_TAP_MS = 400, DOUBLE_TAP_PIXELS = 30;
let rater, state, last, savedPicks;

const ratedIn = ({ picks }) => picks.filter(pick => pick !== null).length;
const unrated = () => total - ratedIn(state);
const fileName = () => `picks-${rater.replace(/[^\p{L}\p{N}]+/gu, "-")}.json`;
const unratedText = () => `${unrated()} of the ${total} pictures ${unrated() === 1 ? "has" : "have"} no pick yet.`;

// Each rater gets the pictures, and each pair of captions, in an order of their own.
function newState() {
  const keys = study.items.map(() => Math.random());
  return {
    order: [...keys.keys()].sort((a, b) => keys[a] - keys[b]),
    flips: keys.map(() => Math.round(Math.random())),
    picks: keys.map(() => null),
    at: 0,
  };
}

// After one failure the storage is left alone, since what it holds is then out of date.
function withStorage(use) {
  if (!one("#unstored").hidden) return;
  try { return use(localStorage); } catch { one("#unstored").hidden = false; }
}

const stored = name => withStorage(storage => JSON.parse(storage.getItem(study.id + name)));

// Another tab may have picked since. Each tab keeps its own place.
function takeStoredPicks() {
  state.picks = stored(rater)?.picks ?? state.picks;
}

function change(edit) {
  takeStoredPicks();
  edit();
  withStorage(storage => storage.setItem(study.id + rater, JSON.stringify(state)));
  show();
}

function show() {
  const item = state.order[state.at], isOver = state.at === total;
  const isSaved = savedPicks === `${state.picks}`;
  if (isOver && buttons.includes(document.activeElement)) one("#save").focus();
  one("#saved").textContent = isSaved ? `Saved as ${fileName()}` : "";
  one("#question").hidden = isOver;
  one("#end").hidden = !isOver;
  one("#end").textContent = unrated() ? unratedText()
    : isSaved ? "Your picks are saved with your downloads. Please send that file back."
    : "That was the last one. Please save your picks, and send the file back.";
  // A button that is disabled outright would lose the keyboard's focus.
  one("#back").ariaDisabled = state.at === 0;
  one("#next").ariaDisabled = isOver;
  one("progress").value = ratedIn(state) / total;
  one("#place").textContent = isOver ? "" : `Picture ${state.at + 1}`;
  one("#count").textContent = `${ratedIn(state)} of ${total} rated`;
  if (isOver) return;
  one("#picture").src = study.items[item].image;
  buttons.forEach((button, place) => {
    const caption = place ^ state.flips[item];
    button.textContent = study.items[item].captions[caption] || "(no caption)";
    button.ariaPressed = state.picks[item] === caption;
  });
}

function goTo(place) {
  if (0 <= place && place <= total) change(() => state.at = place);
}

function pick(place) {
  if (!state || state.at === total || one("dialog[open]")) return;
  const item = state.order[state.at++];
  change(() => state.picks[item] = place ^ state.flips[item]);
}

function start(name) {
  rater = name;
  state = stored(name) ?? newState();
  one("#who b").textContent = name;
  one("#start").hidden = true;
  one("main").hidden = false;
  goTo(state.at);
}

function save() {
  const saved = JSON.stringify({ format: study.format, study: study.id, rater, picks: state.picks });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([saved], { type: "application/json" }));
  link.download = fileName();
  link.click();
  savedPicks = `${state.picks}`;
  show();
}

function ask(dialog, question, answers) {
  one(`${dialog} p`).textContent = question;
  for (const [button, act] of Object.entries(answers)) {
    one(button).onclick = () => { one(dialog).close(); act(); };
  }
  one(dialog).showModal();
}

// The tally takes names that differ only in case or spacing for one rater.
const plain = name => name.toLowerCase().replace(/\s+/g, " ");

one("#start").onsubmit = event => {
  event.preventDefault();
  const name = one("#rater").value.trim();
  const earlier = (withStorage(Object.keys) ?? [])
    .filter(key => key.startsWith(study.id))
    .map(key => key.slice(study.id.length))
    .find(other => plain(other) === plain(name));
  if (!earlier) return start(name);
  one("#resume").textContent = `Go on as ${earlier}`;
  ask(
    "#namesake",
    `“${earlier}” has rated ${ratedIn(stored(earlier))} of the ${total} pictures in this browser. If that is someone else, please give another name.`,
    { "#resume": () => start(earlier), "#rename": () => one("#rater").select() },
  );
};

// The second half of a double click never counts: it would repeat a step, or land on what the rater
// has not yet seen. A click from the keyboard has no `detail`, and a touch screen may report each tap
// as the first.
document.addEventListener("click", event => {
  if (!event.detail) return;
  const { target, x, y } = event, wasPick = buttons.includes(last?.target);
  const isNear = last && Math.hypot(x - last.x, y - last.y) < DOUBLE_TAP_PIXELS;
  if (event.detail > 1 || ((wasPick || isNear) && Date.now() - last.time < DOUBLE_TAP_MS)) {
    event.stopPropagation();
    event.preventDefault();
  } else {
    last = { target, x, y, time: Date.now() };
  }
}, { capture: true });

// A button that is clicked takes no focus, or Space would press it again for the next picture.
one("main").onmousedown = event => {
  event.preventDefault();
  document.activeElement.blur();
};

document.onkeydown = event => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
  const isPlain = !(event.repeat || event.ctrlKey || event.metaKey || event.altKey);
  if (isPlain && ["1", "2"].includes(event.key)) pick(event.key - 1);
};
window.onstorage = () => {
  if (state) { takeStoredPicks(); show(); }
};
buttons.forEach((button, place) => button.onclick = () => pick(place));
one("#back").onclick = () => goTo(state.at - 1);
one("#next").onclick = () => goTo(state.at + 1);
one("#save").onclick = () => {
  takeStoredPicks();
  if (!unrated()) return save();
  ask("#unfinished", unratedText(), {
    "#finish": () => goTo(state.order.findIndex(item => state.picks[item] === null)),
    "#anyway": save,
  });
};
