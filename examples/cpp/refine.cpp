// Tightens boxes with a file from `tightbox pack`, on ONNX Runtime. docs/guides/pack.md says how to build it.
//
//   refine refine.onnx image.ppm 60,60,330,460 385,25,505,330
//
// For each box it prints a line: x1 y1 x2 y2 quality changed. It reads PPM so that it needs no image library. In your
// own program, pass any 8-bit RGB pixels that have no padding between the rows.

#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

constexpr int64_t kMaxSide = 65535;

struct Image {
    int64_t height, width;
    std::vector<uint8_t> pixels;  // Row by row: red, green, blue.
};

// The next number of a PPM header, or 0 if there is none. A comment runs from # to the end of its line.
int64_t read_number(std::istream& file) {
    while ((file >> std::ws).peek() == '#') file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    int64_t number = 0;
    file >> number;
    return number;
}

Image read_ppm(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("cannot open " + path + "; check the path");
    const bool is_ppm = file.get() == 'P' && file.get() == '6';
    const int64_t width = read_number(file), height = read_number(file), white = read_number(file);
    if (!is_ppm || white != 255 || width < 1 || height < 1 || width > kMaxSide || height > kMaxSide) {
        throw std::runtime_error(path + " is not an 8-bit binary PPM image; convert it to one");
    }
    file.get();  // One whitespace character ends the header.
    Image image{height, width, std::vector<uint8_t>(height * width * 3)};
    if (!file.read(reinterpret_cast<char*>(image.pixels.data()), image.pixels.size())) {
        throw std::runtime_error(path + " is cut short; save it again");
    }
    return image;
}

void append_box(const std::string& text, std::vector<float>& boxes) {
    float x1, y1, x2, y2;
    char extra;
    if (std::sscanf(text.c_str(), "%f,%f,%f,%f%c", &x1, &y1, &x2, &y2, &extra) != 4 || !(x1 <= x2 && y1 <= y2)) {
        throw std::runtime_error("'" + text + "' is not a box; write x1,y1,x2,y2, with the top left corner first");
    }
    boxes.insert(boxes.end(), {x1, y1, x2, y2});
}

// A session is slow to create, and can then serve any number of calls and threads.
void print_refined(Ort::Session& session, Image& image, std::vector<float>& boxes) {
    const int64_t count = boxes.size() / 4;
    const int64_t image_shape[] = {image.height, image.width, 3}, boxes_shape[] = {count, 4};
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const Ort::Value inputs[] = {
        Ort::Value::CreateTensor(memory, image.pixels.data(), image.pixels.size(), image_shape, 3),
        Ort::Value::CreateTensor(memory, boxes.data(), boxes.size(), boxes_shape, 2),
    };
    const char* input_names[] = {"image", "boxes"};
    const char* output_names[] = {"refined", "quality", "changed"};
    const auto outputs = session.Run(Ort::RunOptions{}, input_names, inputs, 2, output_names, 3);

    for (int64_t row = 0; row < count; ++row) {
        const float* box = outputs[0].GetTensorData<float>() + 4 * row;
        const float quality = outputs[1].GetTensorData<float>()[row];
        const bool changed = outputs[2].GetTensorData<bool>()[row];
        std::printf("%.3f %.3f %.3f %.3f %.4f %d\n", box[0], box[1], box[2], box[3], quality, changed);
    }
}

int main(int argc, char** argv) try {
    if (argc < 3) throw std::runtime_error("give a packed file, an image and boxes: refine FILE.onnx IMAGE.ppm 1,2,30,40");
    Image image = read_ppm(argv[2]);
    std::vector<float> boxes;
    for (int index = 3; index < argc; ++index) append_box(argv[index], boxes);

    Ort::Env environment(ORT_LOGGING_LEVEL_ERROR, "refine");
    environment.DisableTelemetryEvents();
    Ort::Session session(environment, std::filesystem::path(argv[1]).c_str(), Ort::SessionOptions{});
    print_refined(session, image, boxes);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "Error: %s\n", error.what());
    return 1;
}
