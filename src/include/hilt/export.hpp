#pragma once

#define HILT_API __attribute__((visibility("default")))
