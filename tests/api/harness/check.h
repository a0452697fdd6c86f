/* Checks that end a case with what was expected and what was found. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Prints the message and a backtrace, and ends the process as failed. */
__attribute__((noreturn, format(printf, 3, 4)))
void fail_at(const char *file, int line, const char *format, ...);
#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

/* Adds a line to the output that a failed case shows: which round, which seed. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

void check_order(const char *file, int line, const char *text, intptr_t actual,
		 const char *relation, intptr_t expected);
void check_bytes(const char *file, int line, const char *text, const void *actual,
		 const void *expected, size_t len);
void check_string(const char *file, int line, const char *text, const char *actual,
		  const char *expected);
void check_words(const char *file, int line, const char *text, const char *const *words);

#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))

/* These compare integers or pointers, as signed numbers. */
#define CHECK_ORDER(actual, relation, expected) \
	check_order(__FILE__, __LINE__, #actual, (intptr_t)(actual), relation, (intptr_t)(expected))
#define CHECK_EQ(actual, expected) CHECK_ORDER(actual, "==", expected)
#define CHECK_NE(actual, other) CHECK_ORDER(actual, "!=", other)
#define CHECK_LE(actual, most) CHECK_ORDER(actual, "<=", most)
#define CHECK_GE(actual, least) CHECK_ORDER(actual, ">=", least)
#define OK(call) CHECK_EQ(call, 0)
#define CHECK_FLAGS(actual, wanted) CHECK_EQ((actual) & (wanted), wanted)

#define CHECK_MEM(actual, expected, len) \
	check_bytes(__FILE__, __LINE__, #actual, actual, expected, len)
#define CHECK_STR(actual, expected) check_string(__FILE__, __LINE__, #actual, actual, expected)

/* One line of the text holds every word, in any order and any letter case. */
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define CHECK_WORDS(text, ...) check_words(__FILE__, __LINE__, text, WORDS(__VA_ARGS__))
int lines_with(const char *text, const char *const *words);

/* What the case has written to stderr, where libfabric logs; valid until the next call. */
const char *log_text(void);
#define CHECK_LOG(...) CHECK_WORDS(log_text(), __VA_ARGS__)
#define LOG_LINES(...) lines_with(log_text(), WORDS(__VA_ARGS__))

/* Bytes that depend on both seed and position, so that a shifted copy differs. */
void fill(void *buf, size_t len, unsigned seed);
void check_filled(const char *file, int line, const void *buf, size_t len, unsigned seed);
#define CHECK_FILLED(buf, len, seed) check_filled(__FILE__, __LINE__, buf, len, seed)
