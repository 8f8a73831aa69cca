"use strict";

for (const button of document.querySelectorAll("button.copy")) {
  const command = button.previousElementSibling;
  button.onclick = async () => {
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard.
      button.textContent = "Selected: press Ctrl+C";
    }
  };
}

// Two excerpts at once could not be told apart.
const players = [...document.querySelectorAll("audio")];
for (const player of players) player.onplay = () => players.forEach((other) => other !== player && other.pause());
