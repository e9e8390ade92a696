# From the repository's root:  docker build -f docker/Dockerfile -t megastyle .
# NVIDIA's image brings CUDA, NCCL, MPI, PyTorch, Triton, and apex with its CUDA extensions.
ARG BASE=nvcr.io/nvidia/pytorch:26.04-py3
FROM ${BASE}

# The base image turns fp32 products into TF32, under which layouts no longer agree to 1e-4.
ENV TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=0
WORKDIR /opt/megastyle
COPY . .
# Pinning torch makes the build fail rather than replace the one that apex was compiled against.
RUN pip list --format=freeze | grep '^torch==' > /tmp/torch.txt \
    && DS_BUILD_OPS=0 pip install --no-cache-dir --constraint /tmp/torch.txt ".[mpi]" \
    && python -c "import torch, amp_C, apex.optimizers"

CMD ["megastyle", "--help"]
