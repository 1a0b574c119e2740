"""The page at `/`. It is in a Python file because Flower's app bundle takes no HTML."""

import base64
import hashlib

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5b6675; --rule: #d9dee4;
  --ground: #f5f6f8; --card: #fff; --accent: #1f68b4; --bad: #b3261e }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9aa5b4; --rule: #39424f;
  --ground: #14181e; --card: #1d232b; --accent: #6aaef0; --bad: #f2998f } }
* { box-sizing: border-box; overflow-wrap: anywhere }
[hidden] { display: none !important }
body { margin: auto; max-width: 1000px; padding: 24px 16px 48px; background: var(--ground);
  color: var(--ink); font: 16px/1.45 system-ui, sans-serif }
h1 { margin: 0; font-size: 26px }
h2 { margin: 0 0 8px; font-size: 18px }
a { color: var(--accent) }
main { display: grid; grid-template-columns: minmax(0, 2fr) minmax(0, 3fr); gap: 16px;
  align-items: start; margin-top: 16px }
@media (max-width: 700px) { main { grid-template-columns: minmax(0, 1fr) } }
section { background: var(--card); border: 1px solid var(--rule); border-radius: 10px;
  padding: 16px }
label { display: block; margin-bottom: 12px; font-weight: 600 }
input { display: block; width: 100%; margin-top: 4px; padding: 9px 10px; font: inherit;
  font-weight: 400; color: inherit; background: none; border: 1px solid var(--rule);
  border-radius: 6px }
button { font: inherit; color: inherit; background: none; border: 0; cursor: pointer;
  text-align: left }
button:hover { color: var(--accent) }
#found { max-height: 260px; overflow-y: auto }
#found button { display: block; width: 100%; padding: 8px 2px; border-top: 1px solid var(--rule) }
#picked button { margin: 0 6px 8px 0; padding: 5px 12px; border: 1px solid var(--accent);
  border-radius: 16px }
#picked button::after { content: " \\00d7" }
ol { margin: 0; padding-left: 2em }
li { padding: 8px 0; border-top: 1px solid var(--rule) }
li button { float: right; padding: 0 0 6px 12px; font-size: 14px; color: var(--accent) }
.soft { margin: 0; color: var(--soft); font-size: 14px }
#problem { color: var(--bad) }
"""

# Titles reach the page through textContent alone, so they stay text.
_SCRIPT = """
const $ = id => document.getElementById(id);
const picked = new Map(), turns = {};
const nameOf = entry => entry.title ?? entry.item;

function element(tag, text, onclick) {
  return Object.assign(document.createElement(tag), {textContent: text, onclick});
}

async function call(path, body) {
  const headers = {"Content-Type": "application/json"};
  if ($("token").value) headers.Authorization = "Bearer " + $("token").value.trim();
  const method = body ? "POST" : "GET";
  const reply = await fetch(path, {method, headers, body: JSON.stringify(body)});
  if (reply.status == 401) {
    $("locked").hidden = false;
    throw new Error("Enter the service's token.");
  }
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

// A slow reply must not replace that to a later request.
async function newest(part, load, show) {
  const turn = turns[part] = Symbol();
  try {
    const answer = await load();
    if (turn != turns[part]) return;
    $("problem").textContent = "";
    show(answer);
  } catch (error) {
    if (turn == turns[part]) $("problem").textContent = error.message;
  }
}

function search() {
  const q = $("search").value.trim();
  const load = () => q ? call("items?" + new URLSearchParams({q})) : {items: []};
  newest("search", load, ({items}) => {
    const choices = items.map(entry => element("button", nameOf(entry), () => {
      picked.set(entry.item, nameOf(entry));
      $("search").value = "";
      refresh();
    }));
    $("found").replaceChildren(...choices.length || !q ? choices : ["No title matches."]);
  });
}

async function withNames(answer) {
  const ids = new Set(answer.items.flatMap(entry => entry.because));
  const query = new URLSearchParams([...ids].map(id => ["item", id]));
  const named = ids.size ? (await call("items?" + query)).items : [];
  return {...answer, names: new Map(named.map(entry => [entry.item, nameOf(entry)]))};
}

function show(heading, note, {items, names}) {
  $("heading").textContent = heading;
  $("note").textContent = items.length ? note : "Nothing to show.";
  $("list").replaceChildren(...items.map(entry => {
    const row = element("li", ""), reasons = entry.because.map(id => names.get(id) ?? id);
    const why = element("p", reasons.length ? "Because you had " + reasons.join("; ") : "");
    why.className = "soft";
    row.append(element("button", "Similar", () => similar(entry)));
    row.append(element("span", nameOf(entry)), why);
    return row;
  }));
}

function similar(entry) {
  const load = () => call("similar", {item: entry.item, k: 10});
  newest("list", load, answer => show("Similar to " + nameOf(entry), "", answer));
}

function refresh() {
  search();
  $("picked").replaceChildren(...[...picked].map(([item, name]) => {
    const chip = element("button", name, () => { picked.delete(item); refresh(); });
    chip.setAttribute("aria-label", "Remove " + name);
    return chip;
  }));
  const user = $("user").value.trim() || null;
  const load = () => call("recommend", {user, liked: [...picked.keys()], k: 10}).then(withNames);
  newest("list", load, answer => show(
    answer.new_user ? "For a new user" : "For user " + user,
    answer.new_user && user ? "The data has no user " + user + "." : "",
    answer,
  ));
}

$("search").oninput = search;
$("user").oninput = $("token").oninput = refresh;
refresh();
"""

HTML = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>fedrec</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>fedrec</h1>
<p class="soft">Pick a few items, a user, or both. Programs use the <a href="docs">API</a>.</p>
<main>
<section>
<label id="locked" hidden>Token <input id="token" type="password" autocomplete="off"></label>
<label>User <input id="user" placeholder="An id, or none for a new user" autocomplete="off"></label>
<label>Items <input id="search" type="search" placeholder="Search titles" maxlength="200"
  autocomplete="off"></label>
<div id="picked"></div>
<div id="found"></div>
</section>
<section aria-live="polite">
<h2 id="heading">Recommendations</h2>
<p id="problem" class="soft" role="alert"></p>
<p id="note" class="soft"></p>
<ol id="list"></ol>
</section>
</main>
<script>{_SCRIPT}</script>
</body>
</html>
"""


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


POLICY = (
    f"default-src 'none'; script-src {_source(_SCRIPT)}; style-src {_source(_STYLE)}; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'"
)
