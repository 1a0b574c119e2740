import {$, described, element, moveByArrows, nameOf, row, showChips} from "./elements.js";
import {Locked, call, newestOnly} from "./service.js";

const LENGTH = 10, PAGE = 20, MOST_FOUND = 1000, HEALTH_SECONDS = 3;
const picked = new Map(), filters = new Map();
const forList = newestOnly(), forSearch = newestOnly();
const forHealth = newestOnly(), forAttributes = newestOnly();
let attributes = [], searching, lastHealth, listFailed = false;

const site = () => $("site").value || null;
const token = () => $("token").value.trim();
const post = (path, body) => call(path, token(), {site: site(), ...body});
const get = (path, pairs = []) =>
  call(path + "?" + new URLSearchParams(site() ? [...pairs, ["site", site()]] : pairs), token());
// The browser's history holds the item whose similar ones are shown, so its Back works too.
const similarTo = () => history.state?.site === site() ? history.state.entry : undefined;

// The list

function where() {
  const conditions = new Map();
  for (const {name, sign, value} of filters.values()) {
    const signs = conditions.get(name) ?? {};
    conditions.set(name, {...signs, [sign]: [...signs[sign] ?? [], value]});
  }
  return Object.fromEntries(conditions);
}

async function loadSimilar(entry) {
  const answer = await post("similar", {item: entry.item, k: LENGTH, where: where()});
  return {...answer, heading: "Similar to " + nameOf(entry), note: "", names: new Map()};
}

async function loadRecommended() {
  const user = $("user").value.trim() || null, repeats = $("repeats").value || null;
  const liked = [...picked.keys()];
  const answer = await post("recommend", {user, liked, repeats, k: LENGTH, where: where()});
  const ids = [...new Set(answer.items.flatMap(entry => entry.because))];
  const named = ids.length ? (await get("items", ids.map(id => ["item", id]))).items : [];
  return {
    ...answer,
    heading: answer.new_user ? "For a new user" : "For user " + user,
    note: answer.new_user && user ? `The data has no user ${user}.` : "",
    names: new Map(named.map(entry => [entry.item, nameOf(entry)])),
  };
}

function showList({heading, note, items, names, ignored, run}) {
  const lacking = ignored.length ? `The catalogue lacks ${ignored.join(", ")}.` : "";
  $("heading").textContent = heading;
  $("note").textContent = [note, lacking, items.length ? "" : "Nothing to show."].join(" ").trim();
  $("run").textContent = "From the run " + run;
  $("list").replaceChildren(...items.map(entry => {
    const reasons = entry.because.filter(id => id != entry.item).map(id => names.get(id) ?? id);
    const why = reasons.length ? "Because you had " + reasons.join("; ") : "";
    const text = element("div", {}, ...described(entry, entry.repeat && "Had before", why));
    return row(entry, text, showSimilar);
  }));
  settle("");
}

// An old list must not stand under a new question.
function failList(error) {
  if (error instanceof Locked) $("locked").hidden = false;
  $("heading").textContent = "Recommendations";
  for (const id of ["note", "run", "list"]) $(id).replaceChildren();
  settle(error.message);
}

function settle(problem) {
  $("problem").textContent = problem;
  $("list").ariaBusy = "false";
  listFailed = Boolean(problem);
}

function refresh() {
  const entry = similarTo();
  $("back").hidden = !entry;
  $("list").ariaBusy = "true";
  showChips($("picked"), picked, pickedName, $("search"), askAgain);
  showChips($("filters"), filters, f => `${f.name} ${f.sign} ${f.value}`, $("value"), refresh);
  forList(() => entry ? loadSimilar(entry) : loadRecommended(), showList, failList);
}

function pickedName(entry) {
  const twin = [...picked.values()].some(other => other != entry && nameOf(other) == nameOf(entry));
  return twin ? `${nameOf(entry)} (id ${entry.item})` : nameOf(entry);
}

// After a change that similar items would not show.
function askAgain() {
  if (similarTo()) history.pushState(null, "");
  refresh();
}

function showSimilar(entry) {
  history.pushState({entry, site: site()}, "");
  refresh();
  $("back").focus();
}

// Search

function search(k = PAGE) {
  const q = $("search").value.trim();
  const load = () => q ? get("items", [["q", q], ["k", k]]) : {items: [], total: 0};
  return searching = forSearch(load, ({items, total}) => {
    const part = total > items.length ? `The first ${items.length} of ` : "";
    const count = total > 1 ? `${part}${total} matches.` : "";
    $("matches").textContent = q && !total ? "No title matches." : count;
    $("more").hidden = total <= items.length || k >= MOST_FOUND;
    $("found").replaceChildren(...items.map(entry => {
      const details = Object.entries(entry.details).map(([name, cell]) => `${name}: ${cell}`);
      const text = described(entry, ...details, !entry.available && "unavailable");
      return row(entry, element("button", {onclick: () => pick(entry)}, ...text), showSimilar);
    }));
  }, error => {
    $("matches").textContent = error.message;
    $("more").hidden = true;
    $("found").replaceChildren();
  });
}

function pick(entry) {
  picked.set(entry.item, entry);
  $("search").value = "";
  $("search").focus();
  search();
  askAgain();
}

$("search").oninput = () => search();
$("search").onkeydown = async event => {
  if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  await searching;
  $("found").querySelector("button")?.[event.key == "Enter" ? "click" : "focus"]();
};
$("more").onclick = async () => {
  const shown = $("found").children.length;
  await search(Math.min(shown + PAGE, MOST_FOUND));
  $("found").children[shown]?.querySelector("button").focus();
};

// Filters

const options = texts => texts.map(text => element("option", {value: text, textContent: text}));

function loadAttributes() {
  forAttributes(() => get("attributes"), answer => {
    const chosen = $("attribute").value;
    attributes = answer.attributes;
    $("filter").hidden = !attributes.length;
    $("attribute").replaceChildren(...options(attributes.map(one => one.name)));
    if (attributes.some(one => one.name == chosen)) $("attribute").value = chosen;
    if (attributes.length) offerValues();
  }, () => $("filter").hidden = true);  // the list says what is wrong
}

function offerValues() {
  const {numeric, values} = attributes[$("attribute").selectedIndex];
  $("sign").replaceChildren(...options(["=", "!=", ...numeric ? ["<", "<=", ">", ">="] : []]));
  $("values").replaceChildren(...options(values));
}

$("attribute").onchange = offerValues;
$("filter").onsubmit = event => {
  event.preventDefault();
  const [name, sign, value] = ["attribute", "sign", "value"].map(id => $(id).value.trim());
  const filter = {name, sign, value};
  filters.set(JSON.stringify(filter), filter);
  $("value").value = "";
  refresh();
};

// The service's state

function checkHealth() {
  return forHealth(() => call("health", token()), health => {
    $("state").textContent = health.status == "stale"
      ? "The service is stale: its lists come from an older run or older data. "
        + (health.problem ?? "")
      : "";
    const state = JSON.stringify([health.run, health.sites]);
    if (state == lastHealth) return listFailed && refresh();
    lastHealth = state;
    offerSites(health.sites ?? []);
    loadAll();
  }, error => {
    lastHealth = undefined;
    $("state").textContent = "";
    forList(() => Promise.reject(error), showList, failList);
  });
}

function offerSites(sites) {
  const chosen = site();
  $("sites").hidden = !sites.length;
  $("site").replaceChildren(...options(sites));
  if (sites.includes(chosen)) $("site").value = chosen;
}

function loadAll() {
  loadAttributes();
  search();
  refresh();
}

// Each site has its own codes and columns.
function changeSite() {
  picked.clear();
  filters.clear();
  loadAll();
}

async function watch() {
  await checkHealth();
  setTimeout(watch, 1000 * HEALTH_SECONDS);
}

$("user").oninput = () => {
  const [name, ...rest] = $("user").value.trim().split("/");  // as in north/17
  if (rest.length && [...$("site").options].some(option => option.value == name)) {
    $("user").value = rest.join("/");
    if (name != site()) {
      $("site").value = name;
      return changeSite();
    }
  }
  askAgain();
};
$("token").oninput = () => {
  lastHealth = undefined;
  checkHealth();
};
$("site").onchange = changeSite;
$("repeats").onchange = askAgain;
$("back").onclick = () => history.back();
onpopstate = () => {
  refresh();
  $(similarTo() ? "back" : "heading").focus();
};
moveByArrows($("found"), $("search"));
moveByArrows($("list"));
// The second half of a double click lands on whatever the first has put there.
addEventListener("click", event => {
  if (event.detail > 1 && event.target.closest("button")) event.stopPropagation();
}, {capture: true});
addEventListener("mousedown", event => {
  if (event.detail > 1 && !event.target.closest("input, #list")) event.preventDefault();
}, {capture: true});
history.replaceState(null, "");
watch();
