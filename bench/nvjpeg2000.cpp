// Decodes one batch again and again with nvJPEG2000, for peers.py. The library
// takes one image a call, so each lane has a thread, a state and a stream.

#include <cuda_runtime_api.h>
#include <nvjpeg2k.h>

#include <atomic>
#include <barrier>
#include <memory>
#include <thread>
#include <vector>

namespace {

struct Image {
  const unsigned char* file;
  size_t length, pitch, bytes;
  nvjpeg2kImageType_t type;
  uint32_t channels;
  void* pixels;
};

nvjpeg2kHandle_t handle;
std::vector<Image> images;
std::vector<std::jthread> lanes;
std::unique_ptr<std::barrier<>> gate; // opens and closes each round
std::atomic<int> failure;
bool stopping;

bool ok(int status) {
  if (status != 0) {
    failure = status;
  }
  return status == 0;
}

class Lane {
 public:
  Lane() {
    ok(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    ok(nvjpeg2kDecodeStateCreate(handle, &state_));
    ok(nvjpeg2kStreamCreate(&parsed_));
    ok(nvjpeg2kStreamCreate(&in_flight_));
    ok(nvjpeg2kDecodeParamsCreate(&params_));
  }

  ~Lane() {
    nvjpeg2kDecodeParamsDestroy(params_);
    nvjpeg2kStreamDestroy(in_flight_);
    nvjpeg2kStreamDestroy(parsed_);
    nvjpeg2kDecodeStateDestroy(state_);
    cudaStreamDestroy(stream_);
  }

  // The same images each round, so that the state never grows after warm-up.
  void decode_share(size_t first, size_t step) {
    for (size_t i = first; !failure && i < images.size(); i += step) {
      launch(images[i]);
    }
    ok(cudaStreamSynchronize(stream_));
  }

 private:
  // Parses while the lane's previous image is still on the GPU.
  void launch(Image& image) {
    if (!ok(nvjpeg2kStreamParse(
            handle, image.file, image.length, 0, 0, parsed_))) {
      return;
    }
    bool color = image.channels > 1;
    ok(cudaStreamSynchronize(stream_));
    ok(nvjpeg2kDecodeParamsSetRGBOutput(params_, color));
    ok(nvjpeg2kDecodeParamsSetOutputFormat(
        params_, color ? NVJPEG2K_FORMAT_INTERLEAVED : NVJPEG2K_FORMAT_PLANAR));
    nvjpeg2kImage_t out{
        &image.pixels, &image.pitch, image.type, image.channels};
    ok(nvjpeg2kDecodeImage(handle, state_, parsed_, params_, &out, stream_));
    std::swap(parsed_, in_flight_);
  }

  cudaStream_t stream_{};
  nvjpeg2kDecodeState_t state_{};
  nvjpeg2kStream_t parsed_{}, in_flight_{};
  nvjpeg2kDecodeParams_t params_{};
};

void serve(int index, int count) {
  Lane lane;
  for (gate->arrive_and_wait(); !stopping; gate->arrive_and_wait()) {
    lane.decode_share(index, count);
    gate->arrive_and_wait();
  }
}

} // namespace

// Each returns 0, or the status of the CUDA or nvJPEG2000 call that failed.
extern "C" {

int add_image(
    const unsigned char* file, int length, int height, int width, int channels,
    int sample_bytes) {
  size_t pitch = size_t(width) * channels * sample_bytes;
  auto type = sample_bytes == 1 ? NVJPEG2K_UINT8 : NVJPEG2K_UINT16;
  images.push_back(
      {file, size_t(length), pitch, pitch * height, type, uint32_t(channels),
       nullptr});
  Image& image = images.back();
  // Cleared, so that pixels left by another setting cannot pass the check.
  ok(cudaMalloc(&image.pixels, image.bytes)) &&
      ok(cudaMemset(image.pixels, 0, image.bytes));
  return failure;
}

int start(int count) {
  if (!ok(cudaDeviceSynchronize()) ||
      (!handle && !ok(nvjpeg2kCreateSimple(&handle)))) {
    return failure;
  }
  stopping = false;
  gate = std::make_unique<std::barrier<>>(count + 1);
  for (int i = 0; i < count; ++i) {
    lanes.emplace_back(serve, i, count);
  }
  return failure;
}

int decode() {
  gate->arrive_and_wait();
  gate->arrive_and_wait();
  return failure;
}

int download(int index, void* out) {
  const Image& image = images[index];
  return cudaMemcpy(out, image.pixels, image.bytes, cudaMemcpyDeviceToHost);
}

void stop() {
  if (!lanes.empty()) {
    stopping = true;
    gate->arrive_and_wait();
    lanes.clear();
  }
  for (Image& image : images) {
    cudaFree(image.pixels);
  }
  images.clear();
  failure = 0;
}
}
