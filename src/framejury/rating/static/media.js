// The video player and the frames.

import { $, make } from "./dom.js";

const SEEK_ERROR_S = 0.05; // a browser may land a little before the time that it was given

/** Playing always starts inside the segment, and stops at its end. */
function keepInSegment(video, start, end) {
  const rewind = () => (video.currentTime = start);
  const isBefore = () => video.currentTime < start - SEEK_ERROR_S;
  const isAfter = () => end !== null && video.currentTime >= end;
  video.onended = rewind; // or the browser would play it again from 0:00
  video.onplay = () => (isBefore() || isAfter()) && rewind();
  video.ontimeupdate = () => {
    if (video.paused) return;
    if (isAfter()) video.pause();
    if (isBefore() || isAfter()) rewind();
  };
}

export function player({ address, start, end }, hasFrames) {
  const isSegment = start !== null || end !== null;
  const video = make("video", { controls: true, playsInline: true, src: address + (isSegment ? `#t=${start ?? 0}` : "") });
  const span = `Rate only the part from ${start ?? 0} s to ${end === null ? "the end" : `${end} s`}.`;
  const note = make("p", { className: "note", hidden: !isSegment }, span);
  const box = make("div", { className: "player" }, video, note);
  const giveUp = () => {
    box.parentNode?.append(note);
    box.remove(); // the frames take its place, and stay in sight
    note.hidden = false;
    note.textContent = `This browser cannot play the video. ${hasFrames ? "Go by its frames." : "Skip this page."}`;
  };
  if (isSegment) keepInSegment(video, start ?? 0, end);
  video.onerror = giveUp;
  video.onloadedmetadata = () => video.videoWidth || giveUp();
  return box;
}

function frame(address, at) {
  const image = make("img", { src: address, alt: `Frame ${at + 1}` });
  const button = make("button", {}, image, make("span", {}, String(at + 1)));
  image.onerror = () => button.replaceWith(make("p", { className: "broken" }, `Frame ${at + 1} cannot be shown. Skip this page.`));
  button.onclick = () => {
    $("#zoom img").src = address;
    $("#zoom").showModal();
  };
  return button;
}

export const frames = (addresses) => make("div", { className: "frames" }, ...addresses.map(frame));

/** Plays or pauses the video of the text that `question` is about, or else the page's first video. */
export function toggleVideo(question) {
  const video = question.closest("article")?.querySelector("video") ?? $("video");
  if (video.paused) video.play().catch(() => {}); // the player itself shows why
  else video.pause();
}
