"""The transformers pipeline on a whole file: python whisper_pipeline.py MODEL VIDEO BEAMS"""

import sys

import av
import numpy as np
from transformers import pipeline

model, path, beams = sys.argv[1:]
with av.open(path) as video:
    resampler = av.AudioResampler("flt", "mono", 16_000)
    samples = np.concatenate(
        [out.to_ndarray()[0] for frame in video.decode(audio=0) for out in resampler.resample(frame)]
    )
recognise = pipeline("automatic-speech-recognition", model)
print(recognise(samples, return_timestamps=True, generate_kwargs={"num_beams": int(beams)})["text"])
