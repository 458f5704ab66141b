const filter = document.getElementById("filter");
const [words, verdict, count] = filter.children;
const units = [...document.querySelectorAll(".units > .row")].map((row) => ({ row, text: row.textContent.toLowerCase() }));

function apply() {
  const wanted = words.value.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const { row, text } of units) {
    row.hidden = (verdict.value !== "" && row.dataset.verdict !== verdict.value) || !wanted.every((word) => text.includes(word));
    shown += row.hidden ? 0 : 1;
  }
  count.value = `${shown} of ${units.length}`;
}

filter.addEventListener("input", apply);
filter.hidden = false;
apply();
