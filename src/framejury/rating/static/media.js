// The video player and the frames.

import { catchUp } from "./answers.js";
import { $, make } from "./dom.js";
import { state } from "./state.js";

const SEEK_ERROR_S = 0.05; // a browser may land a little before the time that it was given

/** Resolves to why the media did not load, if the server is the cause. */
const serverTrouble = () => catchUp().then(() => state.cutOff && "cannot be loaded until the server is back. Please wait.");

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
  const giveUp = async () => {
    box.parentNode?.append(note);
    box.remove(); // the frames take its place, and stay in sight
    Object.assign(note, { hidden: false, className: "note broken", textContent: "" });
    const trouble = await serverTrouble();
    note.textContent = trouble ? `The video ${trouble}` : `This browser cannot play the video. ${hasFrames ? "Go by its frames." : "Skip this page."}`;
  };
  // The player's own buttons keep every key to themselves, so after a click they give the focus back.
  for (const used of ["play", "pause", "seeked", "volumechange", "ratechange", "fullscreenchange"]) {
    video.addEventListener(used, () => state.focusedByKey || video.blur());
  }
  if (isSegment) keepInSegment(video, start ?? 0, end);
  video.onerror = giveUp;
  video.onloadedmetadata = () => video.videoWidth || giveUp();
  return box;
}

function frame(address, at) {
  const image = make("img", { src: address, alt: `Frame ${at + 1}` });
  const button = make("button", {}, image, make("span", {}, String(at + 1)));
  image.onerror = async () => {
    const note = make("p", { className: "broken" });
    button.replaceWith(note);
    note.textContent = `Frame ${at + 1} ${(await serverTrouble()) || "cannot be shown. Skip this page."}`;
  };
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
