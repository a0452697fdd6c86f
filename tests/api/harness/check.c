/* Failure reports, byte patterns and the search of libfabric's log. */
#include <execinfo.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include "harness.h"

void fail_at(const char *file, int line, const char *format, ...)
{
	void *frames[12];
	va_list args;

	va_start(args, format);
	dprintf(STDOUT_FILENO, "%s:%d: ", file, line);
	vdprintf(STDOUT_FILENO, format, args);
	va_end(args);
	dprintf(STDOUT_FILENO, "\n");
	backtrace_symbols_fd(frames, backtrace(frames, COUNT(frames)), STDOUT_FILENO);
	_exit(1);
}

void note(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vdprintf(STDOUT_FILENO, format, args);
	va_end(args);
	dprintf(STDOUT_FILENO, "\n");
}

static const char *describe(intptr_t value, char text[static 96])
{
	if (value < 0 && value > -512)
		snprintf(text, 96, "%" PRIdPTR " (%s)", value, fi_strerror(-value));
	else
		snprintf(text, 96, "%" PRIdPTR " (%#" PRIxPTR ")", value, value);
	return text;
}

void check_order(const char *file, int line, const char *text, intptr_t actual,
		 const char *relation, intptr_t expected)
{
	char wanted[96], found[96];

	if (relation[0] == '=' ? actual == expected :
	    relation[0] == '!' ? actual != expected :
	    relation[0] == '<' ? actual <= expected : actual >= expected)
		return;
	fail_at(file, line, "%s\n  expected %s %s\n  actual      %s", text, relation,
		describe(expected, wanted), describe(actual, found));
}

void check_bytes(const char *file, int line, const char *text, const void *actual,
		 const void *expected, size_t len)
{
	const uint8_t *found = actual, *wanted = expected;

	for (size_t i = 0; i < len; i++)
		if (found[i] != wanted[i])
			fail_at(file, line, "%s: byte %zu of %zu: expected %#x, actual %#x", text,
				i, len, wanted[i], found[i]);
}

void check_string(const char *file, int line, const char *text, const char *actual,
		  const char *expected)
{
	if (!actual || strcmp(actual, expected))
		fail_at(file, line, "%s\n  expected \"%s\"\n  actual   \"%s\"", text, expected,
			actual ? actual : "(null)");
}

int lines_with(const char *text, const char *const *words)
{
	char *copy = strdup(text ? text : ""), *rest = copy;
	int lines = 0;

	for (char *line; (line = strsep(&rest, "\n"));) {
		const char *const *word = words;

		while (*word && strcasestr(line, *word))
			word++;
		lines += !*word;
	}
	free(copy);
	return lines;
}

void check_words(const char *file, int line, const char *text, const char *const *words)
{
	if (lines_with(text, words))
		return;
	for (; *words; words++)
		note("wanted \"%s\"", *words);
	fail_at(file, line, "no line holds all of these in: %.300s", text ? text : "(null)");
}

const char *log_text(void)
{
	static char *text;
	struct stat file;

	OK(fstat(STDERR_FILENO, &file));
	free(text);
	CHECK(text = calloc(1, file.st_size + 1));
	CHECK_EQ(pread(STDERR_FILENO, text, file.st_size, 0), file.st_size);
	return text;
}

static uint8_t pattern(size_t at, unsigned seed)
{
	return ((uint32_t)(at + 1) * 0x9e3779b1u + seed * 0x85ebca6bu) >> 24;
}

void fill(void *buf, size_t len, unsigned seed)
{
	for (size_t i = 0; i < len; i++)
		((uint8_t *)buf)[i] = pattern(i, seed);
}

void check_filled(const char *file, int line, const void *buf, size_t len, unsigned seed)
{
	const uint8_t *bytes = buf;

	for (size_t i = 0; i < len; i++)
		if (bytes[i] != pattern(i, seed))
			fail_at(file, line, "byte %zu of %zu, seed %u: expected %#x, actual %#x", i,
				len, seed, pattern(i, seed), bytes[i]);
}
