"""An HTTP service that classifies an uploaded photo with an ONNX file. It never imports TensorFlow.

pip install fastapi uvicorn python-multipart
MODEL=model.onnx uvicorn service:app
curl -F photo=@photo.jpg localhost:8000/predict
"""

import os

from fastapi import FastAPI, HTTPException, UploadFile

import keras_resnets as kr

MOST_BYTES = 50_000_000

model = kr.load_model(os.environ.get("MODEL", "model.onnx"))
app = FastAPI()


@app.post("/predict")
def predict(photo: UploadFile) -> dict:
    if (photo.size or 0) > MOST_BYTES:
        raise HTTPException(413, f"A photo may have {MOST_BYTES:,} bytes.")
    try:
        (result,) = kr.predict(model, photo.file, top=3)
    except kr.UsageError:
        raise HTTPException(422, "That is not an image that can be read.") from None
    return result | {"file": photo.filename}
