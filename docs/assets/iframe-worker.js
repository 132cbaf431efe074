// Browsers do not start a Web Worker from a file: URL. There, the search worker's script runs in a hidden frame.
if (location.protocol === "file:") {
  window.Worker = class {
    #frame = document.createElement("iframe");
    #loadedScope;

    constructor(scriptUrl) {
      this.#frame.style.display = "none";
      this.#frame.srcdoc = `<script src="${new URL(scriptUrl, location.href)}"></script>`;
      this.#loadedScope = new Promise((resolve) => {
        this.#frame.onload = () => {
          const scope = this.#frame.contentWindow;
          scope.postMessage = (data) => this.onmessage?.({ data: structuredClone(data) });
          resolve(scope);
        };
      });
      document.body.append(this.#frame);
    }

    async postMessage(data) {
      const scope = await this.#loadedScope;
      scope.dispatchEvent(new MessageEvent("message", { data: scope.structuredClone(data) }));
    }

    terminate() {
      this.#frame.remove();
    }
  };
}
