// The player of rollouts. util/plotting/player.py describes its data.
// Names come from users' files, so they enter the page only as text.
"use strict";
const FRAMES_PER_SECOND = 15;
const TALLEST_PICTURE = 520; // In CSS pixels.

const player = document.querySelector(".player");
const { clips, palettes } = JSON.parse(player.querySelector("script").textContent);
const [clipChoice, fieldChoice] = player.querySelectorAll("select");
const [button, slider, caption, note] = ["button", "input", "output", ".note"].map((selector) =>
  player.querySelector(selector),
);
const panels = [...player.querySelectorAll(".panel")];
let shown = null; // The clip, and its three films with their unpacked pixels.
let timer = null;
let choices = 0;

// Gives the number of each pixel's colour, in all frames. The page holds their differences.
async function unpack(film, { rows, columns }) {
  const packed = Uint8Array.from(atob(film.pixels), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const codes = new Uint8Array(await new Response(stream).arrayBuffer());
  for (let row = 0; row < film.frames * rows; row++) {
    const start = row * columns;
    const end = start + columns;
    for (let at = start + 1; at < end; at++) codes[at] += codes[at - 1];
    if (row % rows) for (let at = start; at < end; at++) codes[at] += codes[at - columns];
  }
  // The number 0 stays transparent, and shows the grey of solids.
  const colours = new Uint32Array(Uint8Array.from([0, 0, 0, 0, ...palettes[film.colours]]).buffer);
  return { ...film, codes, colours };
}

function paint(canvas, pixels) {
  const image = new ImageData(new Uint8ClampedArray(pixels.buffer), canvas.width);
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function draw() {
  const { rows, columns, captions } = shown.clip;
  const frame = slider.valueAsNumber;
  shown.films.forEach(({ codes, colours, frames }, place) => {
    const pixels = new Uint32Array(rows * columns);
    for (let row = 0; frame < frames && row < rows; row++) {
      const start = ((frame + 1) * rows - 1 - row) * columns; // A canvas starts at the top.
      for (let at = 0; at < columns; at++) pixels[row * columns + at] = colours[codes[start + at]];
    }
    paint(panels[place].querySelector("canvas"), pixels);
    panels[place].querySelector(".picture p").hidden = frame < frames;
  });
  caption.textContent = captions[frame];
  slider.setAttribute("aria-valuetext", captions[frame]);
}

function setUp(panel, film, clip) {
  const [picture, bar] = panel.querySelectorAll("canvas");
  Object.assign(picture, { width: clip.columns, height: clip.rows });
  picture.style.aspectRatio = 1 / clip.aspect;
  picture.parentElement.style.maxWidth = `${TALLEST_PICTURE / clip.aspect}px`;
  panel.hidden = !film.frames; // The rollout starts after its truth has ended.
  bar.width = film.colours.length - 1;
  paint(bar, film.colours.slice(1));
  panel.querySelectorAll(".ticks span").forEach((tick, n) => (tick.textContent = film.ticks[n]));
}

function offer(choice, entries) {
  const before = choice.value;
  choice.replaceChildren(...entries.map(({ name }) => new Option(name, name)));
  choice.selectedIndex = Math.max(0, entries.findIndex(({ name }) => name === before));
}

async function choose() {
  const choice = ++choices;
  const clip = clips[clipChoice.selectedIndex];
  offer(fieldChoice, clip.fields);
  player.setAttribute("aria-busy", "true");
  const field = clip.fields[fieldChoice.selectedIndex];
  const films = await Promise.all(field.films.map((film) => unpack(film, clip)));
  if (choice !== choices) return; // Another was chosen in the meantime.
  shown = { clip, films };
  slider.max = clip.captions.length - 1;
  note.textContent = clip.note;
  films.forEach((film, place) => setUp(panels[place], film, clip));
  draw();
  player.setAttribute("aria-busy", "false");
  player.hidden = false;
}

function go(frame) {
  slider.value = frame; // The slider keeps it within its range.
  draw();
}

function play(isOn) {
  const advance = () => go((slider.valueAsNumber + 1) % shown.clip.captions.length);
  clearInterval(timer);
  timer = isOn ? setInterval(advance, 1000 / FRAMES_PER_SECOND) : null;
  button.textContent = isOn ? "Pause" : "Play";
}

function onKey(event) {
  if (event.target.matches("select") || event.altKey || event.ctrlKey || event.metaKey) return;
  const now = slider.valueAsNumber;
  const frame = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: slider.max }[event.key];
  if (frame !== undefined) {
    play(false);
    go(frame);
  } else if (event.key === " " && event.target !== button) {
    play(!timer);
  } else {
    return;
  }
  event.preventDefault();
}

player.addEventListener("keydown", onKey);
button.addEventListener("click", () => play(!timer));
slider.addEventListener("input", () => {
  play(false);
  draw();
});
for (const choice of [clipChoice, fieldChoice]) choice.addEventListener("change", choose);
offer(clipChoice, clips);
choose();
