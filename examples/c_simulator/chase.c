/* Chase: a simulator build for version 1 of Rollcast's wire protocol (docs/reference/protocol.md).
 *
 * A runner and a target stand on a track of nine cells. Each step the runner moves left or
 * right, and earns 1 if that is towards the target. A caught target jumps elsewhere. An episode
 * is cut after 20 steps, so a random policy returns 10 on average and the best one 20.
 *
 *     cc -O2 -o chase chase.c
 *     rollcast train --env_executable=./chase --total_timesteps=20000
 *
 * Numbers cross the wire little-endian, which is how x86-64 and ARM hold them already.
 */
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* ---- The game ---- */

enum { CELLS = 9, EPISODE_STEPS = 20, CELL_PIXELS = 16, MOST_GAMES = 64 };

typedef struct {
    uint64_t random;
    int runner, target, steps, catches;
} Game;

static int random_below(Game *game, int bound) {
    game->random = game->random * 6364136223846793005u + 1442695040888963407u;
    return (int)((game->random >> 33) % (uint64_t)bound);
}

static void move_target(Game *game) {
    game->target = (game->runner + 1 + random_below(game, CELLS - 1)) % CELLS;
}

static void reset_game(Game *game, uint32_t seed) {
    *game = (Game){.random = seed};
    game->runner = random_below(game, CELLS);
    move_target(game);
}

static double step_game(Game *game, int32_t action) {
    int move = action == 1 ? 1 : -1;
    double reward = (game->target - game->runner) * move > 0;
    if (game->runner + move >= 0 && game->runner + move < CELLS) game->runner += move;
    if (game->runner == game->target) {
        game->catches++;
        move_target(game);
    }
    game->steps++;
    return reward;
}

/* ---- Messages ---- */

enum { PROTOCOL_VERSION = 1, TOKEN_BYTES = 32 };
enum { HELLO = 1, CONFIG, SPACES, RESET, OBSERVATIONS, STEP, RESULTS, RENDER, PICTURE };

static FILE *input, *output;

static void fail(const char *why) {
    fprintf(stderr, "chase: %s\n", why); /* Rollcast shows the end of this log. */
    exit(1);
}

static void get(void *data, size_t bytes) {
    if (fread(data, 1, bytes, input) != bytes) exit(0); /* A closed connection means: leave. */
}

static uint32_t get_u32(void) {
    uint32_t value;
    get(&value, sizeof value);
    return value;
}

static void put(const void *data, size_t bytes) { fwrite(data, 1, bytes, output); }

static void put_u32(uint32_t value) { put(&value, sizeof value); }

static void put_header(uint32_t kind, size_t payload_bytes) {
    put_u32(kind);
    put_u32((uint32_t)payload_bytes);
}

static void say_hello(void) {
    const char *port = getenv("ROLLCAST_PORT"), *token = getenv("ROLLCAST_TOKEN");
    if (!port || !token || strlen(token) != TOKEN_BYTES)
        fail("start me with: rollcast train --env_executable=./chase");

    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)atoi(port)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int connection = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (connect(connection, (struct sockaddr *)&address, sizeof address)) fail("cannot connect");
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    input = fdopen(connection, "rb");
    output = fdopen(dup(connection), "wb");
    if (!input || !output) fail("cannot open the connection's streams");

    put_header(HELLO, sizeof(uint32_t) + TOKEN_BYTES);
    put_u32(PROTOCOL_VERSION);
    put(token, TOKEN_BYTES);
}

/* ---- One answer for each request ---- */

enum { OBSERVATION_BYTES = 2 * sizeof(float) };

static Game games[MOST_GAMES];
static uint32_t game_count;

static void put_observation(const Game *game) {
    float half = (CELLS - 1) / 2.0f;
    float values[2] = {game->runner / half - 1, (game->target - game->runner) / half};
    put(values, sizeof values);
}

static void answer_config(uint32_t length) {
    uint32_t wanted = get_u32(), worker = get_u32();
    game_count = wanted < MOST_GAMES ? wanted : MOST_GAMES;
    fprintf(stderr, "chase: worker %u hosts %u games\n", worker, game_count);
    /* The render flag and Env.kwargs follow. This game needs neither. */
    for (uint32_t left = length - 8; left; left--) fgetc(input);

    char json[512];
    int bytes = snprintf(
        json, sizeof json,
        "{\"envs\": %u,"
        " \"observation\": {\"kind\": \"box\", \"shape\": [2], \"dtype\": \"float32\","
        "                   \"low\": [-1, -2], \"high\": [1, 2]},"
        " \"action\": {\"kind\": \"discrete\", \"n\": 2},"
        " \"metrics\": [\"catches\"], \"renders\": true}",
        game_count);
    put_header(SPACES, (size_t)bytes);
    put(json, (size_t)bytes);
}

static void answer_reset(uint32_t length) {
    uint32_t entries = length / 8;
    put_header(OBSERVATIONS, entries * OBSERVATION_BYTES);
    while (entries--) {
        uint32_t index = get_u32(), seed = get_u32();
        if (index >= game_count) fail("no such game");
        reset_game(&games[index], seed);
        put_observation(&games[index]);
    }
}

static void answer_step(void) {
    int32_t actions[MOST_GAMES];
    get(actions, game_count * sizeof *actions);
    put_header(RESULTS, game_count * (OBSERVATION_BYTES + sizeof(double) + 2 + sizeof(double)));
    for (uint32_t index = 0; index < game_count; index++) {
        Game *game = &games[index];
        double reward = step_game(game, actions[index]), catches = game->catches;
        uint8_t terminated = 0, truncated = game->steps >= EPISODE_STEPS;
        put_observation(game);
        put(&reward, sizeof reward);
        put(&terminated, 1);
        put(&truncated, 1);
        put(&catches, sizeof catches);
    }
}

static void answer_render(void) {
    enum { HEIGHT = CELL_PIXELS, WIDTH = CELLS * CELL_PIXELS };
    put_header(PICTURE, 8 + HEIGHT * WIDTH * 3);
    put_u32(HEIGHT);
    put_u32(WIDTH);
    for (int pixel = 0; pixel < HEIGHT * WIDTH; pixel++) {
        int cell = pixel % WIDTH / CELL_PIXELS;
        uint8_t rgb[3] = {cell == games[0].target ? 255 : 0, cell == games[0].runner ? 255 : 0, 40};
        put(rgb, sizeof rgb);
    }
}

int main(void) {
    say_hello();
    for (;;) {
        fflush(output);
        uint32_t kind = get_u32(), length = get_u32();
        switch (kind) {
            case CONFIG: answer_config(length); break;
            case RESET: answer_reset(length); break;
            case STEP: answer_step(); break;
            case RENDER: answer_render(); break;
            default: fail("unknown request");
        }
    }
}
