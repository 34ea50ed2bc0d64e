const search = document.getElementById("search");
const section = document.getElementById("phenotypes");
const list = section.querySelector(".cards");
const cards = [...list.children];
// Without case, accents or dots, and with "anaemia" and "oedema" spelt as "anemia" and "edema".
const folded = (text) => text.toLowerCase().normalize("NFD").replace(/[\u0300-\u036f.]/g, "").replace(/[ao]e/g, "e");

// The weight of the card's heaviest code for its worst word: 0 unless it has every word. A name counts as 1.
function match(card, words) {
  const rows = [...card.querySelectorAll("[data-code]")];
  const has = (row, word) => folded(row.dataset.code).includes(word);
  const whole = rows.filter((row) => words.length && words.every((word) => has(row, word)));
  const unnamed = words.filter((word) => !folded(card.dataset.name).includes(word));
  const hits = whole.length ? whole : rows.filter((row) => unnamed.some((word) => has(row, word)));
  const weights = words.map((word) =>
    Math.max(0, ...hits.filter((row) => has(row, word)).map((row) => row.dataset.share)) + !unnamed.includes(word));
  const score = Math.min(...weights);
  for (const row of rows) row.classList.toggle("hit", score > 0 && hits.includes(row));
  for (const rest of card.querySelectorAll("details")) rest.open = !!rest.querySelector(".hit");
  return score;
}

function filter() {
  const words = folded(search.value).split(/\s+/).filter(Boolean);
  const scores = new Map(cards.map((card) => [card, match(card, words)]));
  for (const card of cards) card.hidden = scores.get(card) === 0;
  // Cards move, rather than being restyled, so that the keyboard meets them in the order shown.
  list.append(...(words.length ? [...cards].sort((a, b) => scores.get(b) - scores.get(a)) : cards));
  const shown = cards.filter((card) => !card.hidden).length;
  document.getElementById("found").textContent = words.length ? `${shown} of ${cards.length} phenotypes match.` : "";
}

function reveal(id) {
  const target = document.getElementById(id);
  if (target?.hidden) {
    search.value = "";
    filter();
  }
  return target;
}

search.addEventListener("input", () => {
  filter();
  if (search.value) section.scrollIntoView();
});
addEventListener("pageshow", () => search.value && filter());
addEventListener("hashchange", () => reveal(location.hash.slice(1)));

for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    const target = reveal(link.getAttribute("href").slice(1));
    target.tabIndex = -1;
    // A frame in a notebook would follow the link to the notebook's own address.
    if (location.protocol === "about:") {
      event.preventDefault();
      target.scrollIntoView();
      target.focus({ preventScroll: true });
    }
  });
}
