// As much JSON as an engine's notes and Stoker's reports need.
#pragma once

#include <cstring>
#include <locale>
#include <sstream>

#include "support.h"

namespace stoker_tensorrt {

// A member that is absent reads as an empty value.
struct Json {
  std::string key;   // of an object's member
  std::string text;  // of a string, a number or a word
  std::vector<Json> items;

  const Json &operator[](const std::string &name) const {
    static const Json absent{};
    for (const Json &item : items)
      if (item.key == name) return item;
    return absent;
  }

  template <class Number>
  Number as() const {
    std::istringstream stream(text);
    stream.imbue(std::locale::classic());
    Number number = 0;
    stream >> number;
    return number;
  }

  Shape asShape() const {
    Shape shape;
    for (const Json &item : items) shape.push_back(item.as<int64_t>());
    return shape;
  }
};

class JsonReader {
 public:
  static Json read(const void *text) { return JsonReader(static_cast<const char *>(text)).value(0); }

 private:
  explicit JsonReader(const char *text) : at_(text) {}

  static void require(bool sound) {
    if (!sound)
      throw Error("the engine's metadata 'stoker.tensorrt' is not JSON", "Build it again.", STOKER_INVALID_ENGINE);
  }

  bool take(char expected) {
    at_ += std::strspn(at_, " \t\r\n");
    return *at_ == expected && ++at_;
  }

  Json value(int depth) {
    require(depth < 32);
    Json result;
    if (take('"')) {
      result.text = restOfString();
    } else if (take('[') || take('{')) {
      const bool keyed = at_[-1] == '{';
      while (!take(keyed ? '}' : ']')) {
        require(result.items.empty() || take(','));
        const std::string key = keyed ? value(depth + 1).text : "";
        require(!keyed || take(':'));
        result.items.push_back(value(depth + 1));
        result.items.back().key = key;
      }
    } else {
      result.text.assign(at_, std::strcspn(at_, ",:]} \t\r\n"));
      require(!result.text.empty());
      at_ += result.text.size();
    }
    return result;
  }

  std::string restOfString() {
    static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    std::string text;
    for (char next; (next = *at_++) != '"';) {
      require(next && *at_);
      if (next != '\\') {
        text += next;
      } else if (const char *escape = std::strchr(escapes, *at_)) {
        text += meanings[escape - escapes];
        at_++;
      } else {
        uint32_t character = codeUnit();
        if (character >> 10 == 0xD800 >> 10 && take('\\'))
          character = ((character - 0xD7C0) << 10) | (codeUnit() & 0x3FF);
        text += utf8(character);
      }
    }
    return text;
  }

  uint32_t codeUnit() {
    require(*at_ == 'u' && std::strspn(at_ + 1, "0123456789abcdefABCDEF") >= 4);
    at_ += 5;
    return static_cast<uint32_t>(std::stoul(std::string(at_ - 4, 4), nullptr, 16));
  }

  static std::string utf8(uint32_t character) {
    const int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    std::string bytes(1, static_cast<char>((more ? 0xFF80u >> more : 0) | character >> 6 * more));
    for (int left = more; left--;) bytes += static_cast<char>(0x80 | (character >> 6 * left & 0x3F));
    return bytes;
  }

  const char *at_;
};

inline std::string jsonString(const std::string &text) {
  std::string json = "\"";
  for (char next : text) {
    if (static_cast<unsigned char>(next) >= ' ' && next != '"' && next != '\\') {
      json += next;
    } else {
      json += {'\\', 'u', '0', '0', static_cast<char>('0' + next / 16), "0123456789abcdef"[next % 16]};
    }
  }
  return json + '"';
}

// What `write` makes of each item, between the two `brackets`.
template <class Items, class Write>
std::string jsonList(const char *brackets, const Items &items, Write write) {
  std::string json;
  for (const auto &item : items) json += (json.empty() ? "" : ",") + write(item);
  return brackets[0] + json + brackets[1];
}

}  // namespace stoker_tensorrt
