"""The built-in formats. Data only: `unbraid.declaration` explains the vocabulary."""

from unbraid.formats import (
    baidu,
    cohere,
    deepseek,
    glm,
    google,
    harmony,
    ibm,
    kimi,
    llama,
    minimax,
    mistral,
    others,
    qwen,
    tencent,
)

_VENDORS = (qwen, harmony, deepseek, kimi, glm, mistral, google, llama, minimax, baidu, cohere, ibm, tencent, others)

ALL = tuple(format for vendor in _VENDORS for format in vendor.FORMATS)
