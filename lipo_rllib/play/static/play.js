// Sends key presses and renders the views that the server returns. The environment runs in the server.
import { Connection } from "./connection.js";

const getElement = (id) => document.getElementById(id);
const keyButtons = [...document.querySelectorAll("[data-key]")];

// By physical position, so that WASD has the same shape on every keyboard layout.
const KEYS_BY_CODE = {
  ArrowUp: "up", ArrowLeft: "left", ArrowDown: "down", ArrowRight: "right",
  KeyW: "up", KeyA: "left", KeyS: "down", KeyD: "right",
  KeyX: "wait", Space: document.querySelector('[data-key="use"]') ? "use" : "wait",
};
const CHOICE_NAMES = ["partner", "seat", "clock"];
const FIRST_REPEAT_MS = 300;
const REPEAT_MS = 150;
const CONNECTION_NOTICES = {
  stalled: ["The connection is slow.", "Keys are ignored until it answers."],
  lost: ["The connection is lost.", "Reconnecting. Keys are ignored until then."],
  stopped: ["Not connected.", "lipo play has stopped. This page reconnects when it is started again."],
  saveFailed: ["An episode could not be saved.", "lipo play has stopped. Please tell whoever runs it."],
};

let view = null;
let heldCodes = []; // oldest first
let stepTimer = null; // null while no step would be taken without a key
let isChangingParticipant = false;

// A reload keeps the tab's sessionStorage and a new tab has its own, so each tab is one guest.
sessionStorage.guest ??= `guest-${crypto.randomUUID().slice(0, 8)}`;
const participant = new URLSearchParams(location.search).get("participant")?.trim() || sessionStorage.guest;
const query = new URLSearchParams({ participant, high_dpi: devicePixelRatio > 1 });
const connection = new Connection(`ws://${location.host}/game?${query}`, {
  onView(newView) {
    if (newView.server_id !== document.body.dataset.serverId) {
      location.reload(); // a restarted server can have other options
      return;
    }
    view = newView;
    if (view.is_over) pauseStepping();
    renderView();
  },
  onStateChange() {
    pauseStepping();
    renderStatus();
  },
});

const isReady = () => view !== null && connection.state === "open" && !isChangingParticipant;
const isEpisodeInProgress = () => view !== null && view.episode.steps > 0 && !view.is_over;
const formatScore = (value) => value.toFixed(2).replace(/^-(?=0\.00$)/, "").replace("-", "−");

// A key takes a step at once. The clock only limits how long a step waits for a key.
function takeStep(key, repeatMs) {
  if (!isReady() || view.is_over) return;
  connection.sendRequest({ key });
  scheduleStep(view.choices.clock ? 1000 / view.choices.clock : repeatMs);
}

function scheduleStep(delayMs) {
  clearTimeout(stepTimer);
  stepTimer = setTimeout(takeTimedStep, delayMs);
}

function takeTimedStep() {
  // Repeating "use" would pick an item up and put it back.
  const key = heldCodes.map((code) => KEYS_BY_CODE[code]).findLast((key) => key !== "use") ?? null;
  if (!key && !view.choices.clock) stepTimer = null;
  else if (connection.isBusy) scheduleStep(10);
  else takeStep(key, REPEAT_MS);
}

function pauseStepping() {
  clearTimeout(stepTimer);
  stepTimer = null;
  setHeldCodes([]);
}

function setHeldCodes(codes) {
  heldCodes = codes;
  for (const button of keyButtons) {
    button.classList.toggle("pressed", codes.some((code) => KEYS_BY_CODE[code] === button.dataset.key));
  }
}

function startEpisode(choices) {
  pauseStepping();
  if (isReady()) connection.sendRequest({ start: choices });
}

/** Returns `[headline, detail, className]`. */
function getNotice() {
  if (connection.state === "rejected") return ["Not connected.", connection.closeReason, "error"];
  if (connection.state in CONNECTION_NOTICES) return [...CONNECTION_NOTICES[connection.state], "error"];
  if (!view) return ["Connecting", ""];
  const { episode, choices } = view;
  if (view.is_over) {
    const isRevealed = choices.partner === null && episode.partner !== "hidden";
    const partnerText = isRevealed ? `That was ${episode.partner}. ` : "";
    const nextText = view.can_start ? "Press Enter to play again." : "That was the last episode. Thank you!";
    return [`${episode.result}.`, partnerText + nextText, episode.outcome === null ? "" : "success"];
  }
  if (!episode.steps && view.is_resumed) {
    return ["Welcome back.", `You continue at episode ${episode.number}. Press an arrow key.`];
  }
  const paceText = choices.clock ? "Once you move, the game does not wait." : "Your partner moves whenever you do.";
  if (!episode.steps) return ["Press an arrow key.", paceText];
  if (choices.clock && stepTimer === null) return ["Paused.", "Press an arrow key to go on."];
  return ["", paceText];
}

function renderStatus() {
  const [headline, detail, className = ""] = getNotice();
  // A screen reader would announce unchanged text again.
  if (`${headline} ${detail}` !== getElement("notice").textContent) {
    getElement("headline").textContent = headline;
    getElement("detail").textContent = detail;
    getElement("notice").className = className;
  }
  getElement("save-status").textContent = {
    open: "Your moves are saved under the name",
    saveFailed: "Saving has failed. Your name is",
  }[connection.state] ?? "Your name is";
  getElement("frame").classList.toggle("disconnected", connection.state !== "open");
  const canStart = isReady() && view.can_start;
  for (const name of CHOICE_NAMES) getElement(name).disabled = !canStart;
  getElement("start").disabled = !canStart || !view.episode.steps;
}

function renderView() {
  const { episode, choices } = view;
  document.body.dataset.seat = choices.seat;
  getElement("frame").src = view.frame_url;
  getElement("participant-name").textContent = view.participant;
  getElement("number").textContent = episode.number;
  getElement("episode-count").textContent = view.episode_count ? ` / ${view.episode_count}` : "";
  getElement("steps").textContent = episode.steps;
  getElement("score").textContent = formatScore(episode.score);
  getElement("reward").textContent = episode.steps ? (view.reward > 0 ? "+" : "") + formatScore(view.reward) : "";
  getElement("reward").classList.toggle("positive", view.reward > 0);
  getElement("partner-hint").textContent = view.partner_hint;
  for (const name of CHOICE_NAMES) {
    const select = getElement(name);
    select.selectedIndex = [...select.options].findIndex((option) => JSON.parse(option.value) === choices[name]);
  }
  for (const figure of document.querySelector(".legend")?.children ?? []) {
    figure.classList.toggle("delivered", figure.dataset.name === episode.outcome);
  }
  renderHistory();
  renderStatus();
}

function renderHistory() {
  getElement("history").hidden = !view.history.length;
  const tableBody = getElement("history").tBodies[0];
  for (const episode of view.history.slice(tableBody.children.length)) {
    const row = tableBody.insertRow(0);
    for (const text of [episode.number, episode.partner, episode.result, episode.steps, formatScore(episode.score)]) {
      row.insertCell().textContent = text;
    }
  }
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest?.("form")) return;
  if (event.key === "Enter" && view?.is_over) {
    event.preventDefault();
    if (!event.repeat) startEpisode({});
  } else if (event.code in KEYS_BY_CODE) {
    event.preventDefault();
    document.activeElement.blur(); // so that no later key activates a focused control
    if (event.repeat) return; // the keyboard's own rate would use up an episode in seconds
    setHeldCodes([...heldCodes, event.code]);
    takeStep(KEYS_BY_CODE[event.code], FIRST_REPEAT_MS);
  } else if (event.key !== "Tab" && event.target.matches?.("select") && isEpisodeInProgress()) {
    event.preventDefault(); // type-ahead, Home or End would change the list and abandon the episode
  }
});
addEventListener("keyup", (event) => {
  // Space would click a focused button.
  if (event.code in KEYS_BY_CODE && !event.target.closest?.("form")) event.preventDefault();
  setHeldCodes(heldCodes.filter((code) => code !== event.code));
});
addEventListener("blur", () => {
  pauseStepping();
  renderStatus();
});
for (const button of keyButtons) button.onclick = () => takeStep(button.dataset.key, FIRST_REPEAT_MS);
for (const name of CHOICE_NAMES) {
  getElement(name).onchange = () => startEpisode({ [name]: JSON.parse(getElement(name).value) });
}
getElement("start").onclick = () => startEpisode({});

// Leaving the field applies the name, so that the page never displays one that is not in use.
const nameInput = getElement("participant");
nameInput.onfocus = () => {
  pauseStepping();
  renderStatus();
};
nameInput.onchange = () => nameInput.form.requestSubmit();
nameInput.form.onsubmit = (event) => {
  if (isChangingParticipant || !nameInput.value.trim()) event.preventDefault();
  else isChangingParticipant = true;
};
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) location.reload(); // Back restores a page whose participant was being changed
});
