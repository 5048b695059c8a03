// Lists the flaws that no page of ours may have, at any width and in either theme.
(() => {
  const leastSize = 10; // pixels, as drawn
  const leastContrast = 4.5; // WCAG's level AA
  const flaws = [];
  const root = document.documentElement;

  if (root.scrollWidth > innerWidth) flaws.push(`the page is ${root.scrollWidth} pixels wide`);

  const ids = new Set();
  for (const { id } of document.querySelectorAll("[id]")) {
    if (ids.has(id)) flaws.push(`two elements have the id ${id}`);
    ids.add(id);
  }
  for (const a of document.querySelectorAll('a[href^="#"]')) {
    if (!ids.has(decodeURIComponent(a.getAttribute("href").slice(1)))) flaws.push(`${a.getAttribute("href")} leads nowhere`);
  }
  for (const e of document.querySelectorAll('[src]:not([src^="data:"]), link[href]:not([href^="data:"])')) {
    flaws.push(`the page needs ${e.src || e.href}`);
  }

  const channels = (color) => color.match(/[\d.]+/g)?.map(Number) ?? [0, 0, 0, 0];
  const luminance = (color) => {
    const [r, g, b] = channels(color).map((c) => (c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const background = (e) => {
    for (; e; e = e.parentElement) {
      const box = e.querySelector(":is(.sequence, .sequence g):scope > rect");
      const color = box ? getComputedStyle(box).fill : getComputedStyle(e).backgroundColor;
      if ((channels(color)[3] ?? 1) === 1) return color;
    }
    return "rgb(255, 255, 255)";
  };
  const dark = matchMedia("(prefers-color-scheme: dark)").matches;
  if (dark !== luminance(background(document.body)) < 0.2) flaws.push("the page does not follow the theme");

  const within = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1;
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 5;
  const drawn = new Map(); // the texts of each picture so far
  for (const e of document.body.querySelectorAll(":not(style, script, title)")) {
    const hasText = [...e.childNodes].some((n) => n.nodeType === Node.TEXT_NODE && n.data.trim());
    if (!hasText || !e.checkVisibility() || e.getClientRects().length === 0) continue;
    const name = JSON.stringify(e.textContent.slice(0, 40));
    const style = getComputedStyle(e);
    const picture = e.ownerSVGElement;

    const matrix = picture && e.getScreenCTM();
    const size = parseFloat(style.fontSize) * (picture ? Math.hypot(matrix.a, matrix.b) : 1);
    if (size < leastSize) flaws.push(`${name} is ${size.toFixed(1)} pixels high`);

    const shades = [luminance(picture ? style.fill : style.color), luminance(background(e))];
    const contrast = (Math.max(...shades) + 0.05) / (Math.min(...shades) + 0.05);
    if (contrast < leastContrast) flaws.push(`${name} has a contrast of ${contrast.toFixed(1)}`);

    if (!picture) continue;
    const place = e.getBoundingClientRect();
    const frame = e.parentElement.querySelector(".sequence g:scope > rect") ?? picture;
    if (!within(place, frame.getBoundingClientRect())) flaws.push(`${name} overruns its box`);
    if (!within(frame.getBoundingClientRect(), picture.getBoundingClientRect())) flaws.push(`the box of ${name} is cut off`);
    if (!drawn.has(picture)) drawn.set(picture, []);
    if (drawn.get(picture).some((other) => overlap(place, other))) flaws.push(`${name} lies on other text`);
    drawn.get(picture).push(place);
  }
  return flaws;
})();
