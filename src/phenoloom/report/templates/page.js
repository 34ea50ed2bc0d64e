const search = document.getElementById("search");
const section = document.getElementById("phenotypes");
const cards = [...section.querySelectorAll(".card")];
const folded = (text) => text.toLowerCase().normalize("NFD").replace(/[\u0300-\u036f.]/g, "");

search.addEventListener("input", () => {
  const words = folded(search.value).split(/\s+/).filter(Boolean);
  const matches = (text) => words.length > 0 && words.every((word) => folded(text).includes(word));
  for (const card of cards) {
    for (const row of card.querySelectorAll("[data-code]")) row.classList.toggle("hit", matches(row.dataset.code));
    for (const rest of card.querySelectorAll("details")) rest.open = !!rest.querySelector(".hit");
    const leads = card.querySelector("tr.hit") || matches(card.dataset.name);
    card.hidden = words.length > 0 && !leads && !card.querySelector(".hit");
    card.style.order = words.length > 0 && !leads ? 1 : 0;
  }
  const shown = cards.filter((card) => !card.hidden).length;
  document.getElementById("found").textContent = words.length ? `${shown} of ${cards.length} phenotypes match.` : "";
  if (words.length) section.scrollIntoView();
});

// A frame in a notebook would follow these links to the notebook's own address.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const target = document.getElementById(link.getAttribute("href").slice(1));
    if (target.hidden) {
      search.value = "";
      search.dispatchEvent(new Event("input"));
    }
    target.scrollIntoView();
  });
}
