// The compiled pi's worker that fits a picture to a model's limits. pi's own code needs 355 MB for a
// photo of 12 megapixels, so Bun's decoder shrinks it first. This is compiled two folders down.
import { parentPort } from "node:worker_threads";
import {
  IMAGE_RESIZE_WORKER_RESPONSE_TYPE as type,
  resizeImageInProcess,
} from "../../node_modules/@earendil-works/pi-coding-agent/dist/utils/image-resize-core.js";

/** Return undefined for a picture that is small enough, or that Bun cannot read. */
async function shrunk(bytes, mimeType, { maxWidth = 2000, maxHeight = 2000, jpegQuality = 80 } = {}) {
  try {
    const { width, height } = await new Bun.Image(bytes).metadata();
    if (width <= maxWidth && height <= maxHeight) return;
    const image = new Bun.Image(bytes).resize(maxWidth, maxHeight, { fit: "inside" });
    const isPhoto = mimeType === "image/jpeg";
    return {
      bytes: await (isPhoto ? image.jpeg({ quality: jpegQuality }) : image.png()).bytes(),
      mimeType: isPhoto ? mimeType : "image/png",
      facts: { originalWidth: width, originalHeight: height, wasResized: true },
    };
  } catch {}
}

parentPort.once("message", async ({ inputBytes, mimeType, options }) => {
  const picture = (await shrunk(inputBytes, mimeType, options)) ?? { bytes: inputBytes, mimeType };
  const result = await resizeImageInProcess(picture.bytes, picture.mimeType, options);
  parentPort.postMessage({ type, result: result && { ...result, ...picture.facts } });
});
